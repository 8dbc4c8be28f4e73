"""The chart and the kustomize base, checked without a cluster. scripts/test-kubernetes.sh runs them on one."""

import itertools
import os
import re
import subprocess

import kubernetes_validate
import pytest
import yaml

from tests.deploy.tools import ALERTS, CHART, helm_template, rendered, run, tool
from tests.helpers.lab import ROOT, WARMLINE
from tests.helpers.stand_in import StandIn
from tests.helpers.web import Answer

OLDEST_KUBERNETES = "1.33"
SECRET = ("ADMIN_TOKEN", "API_KEY", "CLUSTER_SECRET", "HOST_KEY", "VALKEY_PASSWORD")
OPERATORS_KINDS = ("ServiceMonitor", "PrometheusRule", "ScaledObject")  # the cluster's test has their schemas
MODELS = [{"name": "m", "discovery": [{"kubernetes": {"service": "vllm"}}]}]
VALID = {"image": "warmline:1", "config": {"models": MODELS}}
HOSTS = {"enabled": True, "modelUrl": "https://models.example/m.gguf", "engine": {"image": "engine:1"}}
SCALED = {"name": "m", "deployment": "vllm", "min": 1, "max": 2, "requestsPerPod": 8}


@pytest.fixture(scope="module")
def shapes():
    return {name: rendered(name) for name in ("vllm", "hosts")}


@pytest.fixture(params=["vllm", "hosts"])
def objects(shapes, request):
    return shapes[request.param]


def named(objects, *kinds):
    return {item["metadata"]["name"]: item for item in objects if item["kind"] in kinds}


def workloads(objects):
    return named(objects, "Deployment", "StatefulSet")


def selected(objects, labels):
    """The pod that a selector picks."""
    templates = (workload["spec"]["template"] for workload in workloads(objects).values())
    (template,) = (pod for pod in templates if labels.items() <= pod["metadata"]["labels"].items())
    return template["spec"]


def ports(pod):
    return {port["name"]: port["containerPort"] for container in pod["containers"] for port in container["ports"]}


def pod_of(objects, name):
    return workloads(objects)[name]["spec"]["template"]["spec"]


def files_of(objects, name):
    return named(objects, "ConfigMap")[name]["data"]


def config_of(objects, name):
    return yaml.safe_load(files_of(objects, name)["warmline.yaml"])


def secrets_of(pod):
    (secret,) = (volume["secret"] for volume in pod["volumes"] if "secret" in volume)
    return [item["path"] for item in secret["items"]] if "items" in secret else SECRET


def test_every_object_fits_the_schema_of_its_kind(objects):
    for item in objects:
        if item["kind"] not in OPERATORS_KINDS:
            assert kubernetes_validate.validate(item, OLDEST_KUBERNETES, strict=True) == OLDEST_KUBERNETES


def test_selectors_probes_and_mounts_name_what_exists(objects):
    for service in named(objects, "Service").values():
        pod = selected(objects, service["spec"]["selector"])
        assert all(ports(pod)[port["targetPort"]] == port["port"] for port in service["spec"]["ports"])
    for budget in named(objects, "PodDisruptionBudget").values():
        assert selected(objects, budget["spec"]["selector"]["matchLabels"])
    for workload in workloads(objects).values():
        pod = selected(objects, workload["spec"]["selector"]["matchLabels"])
        volumes = {volume["name"] for volume in pod.get("volumes", ())}
        volumes |= {claim["metadata"]["name"] for claim in workload["spec"].get("volumeClaimTemplates", ())}
        for container in pod["containers"] + pod.get("initContainers", []):
            assert {mount["name"] for mount in container.get("volumeMounts", ())} <= volumes
            for probe in (value for key, value in container.items() if key.endswith("Probe") and "exec" not in value):
                assert probe.get("httpGet", probe.get("tcpSocket"))["port"] in ports(pod)


def test_warmline_takes_its_config_with_the_secrets_that_its_pod_mounts(objects, tmp_path):
    for name in {"warmline-front", "warmline-host"} & workloads(objects).keys():
        pod, folder = pod_of(objects, name), tmp_path / name
        folder.mkdir()
        for entry in secrets_of(pod):
            (folder / entry).write_text(f"made-up-{entry}")
        file = folder / "warmline.yaml"
        file.write_text(files_of(objects, name)[file.name].replace("/secret/", f"{folder}/"))
        run(WARMLINE, "check", "--config", file)
        config = config_of(objects, name)
        assert [config["listen"], config["admin_listen"]] == [
            f"0.0.0.0:{ports(pod)[port]}" for port in ("api", "admin")
        ]


def test_settings_pass_through_and_a_host_gets_only_the_secrets_that_it_reads():
    tenants = [{"name": "a", "api_key": "${file:/secret/A}", "tokens_per_minute": 20_000_000}]
    config = {"tenants": tenants, "models": [*MODELS, {"name": "default", "fallback": "m"}]}
    hosts = {
        "config": {"cluster": {"secret": "${file:/secret/CLUSTER_SECRET}"}},
        "modelConfig": {"paging": {"keep": 0.5}},
    }
    objects = rendered("hosts", config=config, hosts=hosts)
    front, host = (config_of(objects, f"warmline-{tier}") for tier in ("front", "host"))
    assert front["tenants"] == tenants
    assert [(model["name"], model.get("fallback")) for model in front["models"]] == [("default", "m"), ("m", None)]
    assert [model["discovery"][0]["kubernetes"]["service"] for model in front["models"]] == ["warmline-host", "vllm"]
    assert host["models"][0]["paging"] == {"keep": 0.5}
    assert secrets_of(pod_of(objects, "warmline-host")) == ["ADMIN_TOKEN", "CLUSTER_SECRET", "HOST_KEY"]


def test_the_fronts_may_only_watch_endpoints_and_only_where_they_need_to():
    def model(name, **place):
        return {"name": name, "discovery": [{"kubernetes": {"service": name} | place}]}

    models = [model("a"), model("b", namespace="llm"), model("c", namespace="ml"), model("m", namespace="ml")]
    objects = rendered("vllm", "--namespace=llm", config={"models": models})
    roles = [item for item in objects if item["kind"].endswith("Role")]
    assert [(role["kind"], role["metadata"].get("namespace")) for role in roles] == [("Role", None), ("Role", "ml")]
    rule = {"apiGroups": ["discovery.k8s.io"], "resources": ["endpointslices"], "verbs": ["list", "watch"]}
    assert [role["rules"] for role in roles] == [[rule], [rule]]

    listed = rendered("vllm", config={"models": [{"name": "m", "workers": ["http://vllm:8000"]}]})
    assert not named(listed, "Role", "RoleBinding")
    assert not pod_of(listed, "warmline-front")["automountServiceAccountToken"]


def test_the_network_policies_let_each_pod_reach_only_what_it_needs():
    outsiders = {"client": {"role": "client"}, "admin": {"role": "admin"}, "stranger": {}}
    lists = {f"{role}s": [{"podSelector": {"matchLabels": outsiders[role]}}] for role in ("client", "admin")}
    objects = rendered("hosts", networkPolicy=lists)
    pods = outsiders | {
        name: each["spec"]["template"]["metadata"]["labels"] for name, each in workloads(objects).items()
    }

    def picked(peer):
        return {name for name, labels in pods.items() if peer["podSelector"]["matchLabels"].items() <= labels.items()}

    allowed = {
        (target, port["port"]): set().union(*map(picked, rule["from"]))
        for policy in named(objects, "NetworkPolicy").values()
        for target in picked(policy["spec"])
        for rule in policy["spec"]["ingress"]
        for port in rule["ports"]
    }
    assert allowed == {
        ("warmline-front", 8080): {"client"},
        ("warmline-front", 9464): {"admin", "warmline-prometheus"},
        ("warmline-host", 8080): {"warmline-front"},
        ("warmline-host", 9464): {"admin", "warmline-prometheus"},
        ("warmline-valkey", 6379): {"warmline-front"},
    }


def test_a_host_and_its_engine_agree_on_the_address_and_the_folders(shapes):
    config = config_of(shapes["hosts"], "warmline-host")
    engine = pod_of(shapes["hosts"], "warmline-host")["initContainers"][-1]
    flags = dict(itertools.pairwise(engine["args"]))
    url = config["models"][0]["workers"][0]["url"]
    assert url == f"http://{flags['--host']}:{flags['--port']}"
    assert url in engine["livenessProbe"]["exec"]["command"]
    assert config["snapshots"]["dir"] == flags["--slot-save-path"]


def test_both_kinds_of_prometheus_get_the_alerts_and_scrape_each_tier_under_the_same_labels(tmp_path):
    objects = rendered("hosts", prometheusOperator={"enabled": True})
    for name, text in files_of(objects, "warmline-prometheus").items():
        (tmp_path / name).write_text(text.replace("/secret/ADMIN_TOKEN", os.devnull))
    rules = yaml.safe_load(ALERTS.read_text())
    count = sum(len(group["rules"]) for group in rules["groups"])
    assert f"{count} rules found" in run(tool("promtool"), "check", "config", tmp_path / "prometheus.yml")
    assert named(objects, "PrometheusRule")["warmline"]["spec"] == rules

    services, own, operators = named(objects, "Service"), {}, {}
    for job in yaml.safe_load((tmp_path / "prometheus.yml").read_text())["scrape_configs"]:
        (lookup,), (label,) = job["dns_sd_configs"], job["relabel_configs"]
        own[lookup["names"][0], lookup["port"]] = {"job": job["job_name"], label["target_label"]: label["replacement"]}
    for monitor in named(objects, "ServiceMonitor").values():
        (endpoint,), wanted = monitor["spec"]["endpoints"], monitor["spec"]["selector"]["matchLabels"]
        (name,) = (
            name for name, each in services.items() if wanted.items() <= each["metadata"].get("labels", {}).items()
        )
        (port,) = (port["port"] for port in services[name]["spec"]["ports"] if port["name"] == endpoint["port"])
        operators[name, port] = {label["targetLabel"]: label["replacement"] for label in endpoint["relabelings"]}
    assert own == operators
    assert own == {
        ("warmline-front-metrics", 9464): {"job": "warmline-front", "tier": "front"},
        ("warmline-host-metrics", 9464): {"job": "warmline", "tier": "host"},
    }


def test_an_upgrade_does_not_undo_the_scaling_of_hosts():
    objects = rendered("hosts", autoscaling={"models": [{"name": "default", "min": 1, "max": 4, "requestsPerPod": 3}]})
    target = named(objects, "ScaledObject")["warmline-host"]["spec"]["scaleTargetRef"]
    assert "replicas" not in named(objects, target["kind"])[target["name"]]["spec"]


@pytest.mark.parametrize(
    ("values", "complaint"),
    [
        ({"image": ""}, "Name an image"),
        ({"image": "registry.example:5000/warmline"}, "Name an image"),
        ({"image": "warmline:latest"}, "a tag other than latest"),
        ({"hosts": HOSTS | {"engine": {"image": "engine"}}}, "hosts.engine.image"),
        ({"hosts": HOSTS | {"modelUrl": ""}}, "hosts.modelUrl"),
        ({"hosts": HOSTS | {"engine": {"image": "engine:1", "args": ["-c", "9"]}}}, "may not have -c"),
        ({"replicas": 2}, "replicas"),
        ({"fronts": {"replicas": 0}}, "replicas"),
        ({"config": {}}, "nothing to serve"),
        ({"config": {"models": [{"name": "m"}]}}, "needs discovery or workers"),
        ({"config": {"models": MODELS, "listen": 80}}, "the chart sets listen"),
        ({"config": {"models": MODELS, "cluster": {"valkey": "redis://own"}}}, "valkey.enabled"),
        ({"autoscaling": {"models": [SCALED]}}, "prometheusUrl"),
        ({"autoscaling": {"models": [SCALED | {"name": "n"}]}}, "the models are: m"),
        ({"autoscaling": {"models": [SCALED | {"deployment": ""}]}}, "the deployment that serves m"),
        ({"autoscaling": {"models": [SCALED | {"min": 3}]}}, "a min above the max"),
    ],
)
def test_bad_values_are_refused_with_their_cause(values, complaint):
    result = helm_template(VALID | values)
    assert result.returncode != 0
    assert complaint in result.stderr


def test_the_chart_has_the_programs_version():
    version = re.search(r"project\(warmline VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[1]
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == version
    for example in CHART.glob("examples/*.yaml"):
        assert yaml.safe_load(example.read_text())["image"].endswith(f"warmline:{version}")


def test_the_kustomize_base_is_what_the_chart_renders(shapes):
    kept = [item for item in yaml.safe_load_all((ROOT / "deploy/kubernetes/rendered.yaml").read_text()) if item]
    assert kept == shapes["hosts"], "render it again, as deploy/kubernetes/kustomization.yaml says"


def test_the_documented_overlay_sets_the_model_and_deploys_no_latest_image(tmp_path):
    overlay = re.search(r"(?s)# my-overlay/kustomization.yaml\n(.*?)```", (ROOT / "docs/cluster.md").read_text())[1]
    (tmp_path / "kustomization.yaml").write_text(overlay.replace("../", f"{os.path.relpath(ROOT, tmp_path)}/"))
    objects = list(yaml.safe_load_all(run(tool("kustomize"), "build", tmp_path)))
    host = pod_of(objects, "warmline-host")
    for container in host["initContainers"] + host["containers"] + pod_of(objects, "warmline-front")["containers"]:
        assert re.fullmatch(r"registry.example/[\w-]+:v?\d[\d.]+", container["image"])
    download = host["initContainers"][0]
    assert "env" not in download
    assert files_of(objects, download["envFrom"][0]["configMapRef"]["name"]) == {"MODEL_URL": HOSTS["modelUrl"]}


def engine_is_alive(port, folder):
    probe = ["sh", CHART / "files/engine-alive.sh", f"http://127.0.0.1:{port}", "60"]
    return subprocess.run(probe, env=os.environ | {"TMPDIR": str(folder)}, timeout=120).returncode == 0


def test_the_engines_probe_fails_only_if_it_is_gone_or_is_busy_without_progress(lab):
    engine = lab.engine(slots=2, context=512)
    engine.request("/completion", {"prompt": "Hello", "n_predict": 1}).ok()
    engine.wait_for(lambda: not any(slot["is_processing"] for slot in engine.slots()), "idle slots")
    assert [engine_is_alive(engine.port, lab.folder) for _ in range(2)] == [True, True]
    idle = engine.request("/slots").text
    engine.kill()
    assert not engine_is_alive(engine.port, lab.folder)

    def verdicts(*pages, status=200):
        for page in pages:
            stand_in.pages["/slots"] = Answer(status, None, page)
            yield engine_is_alive(stand_in.port, lab.folder)

    stand_in = lab.adopt(StandIn())
    silent = re.sub(r'"n_prompt_tokens\w*":\d+,', "", idle).replace('"is_processing":false', '"is_processing":true')
    early, later = (silent.replace('"params"', f'"n_prompt_tokens_processed":{n},"params"') for n in (2048, 4096))
    assert list(verdicts(early, later, later, later, idle, later)) == [True, True, False, False, True, True]
    assert all(verdicts(silent, silent))
    assert all(verdicts(*['{"error":{"message":"Loading model","code":503}}'] * 2, status=503))
