"""The kustomize base, rendered and checked without a cluster."""

import itertools
import re

import kubernetes_validate
import pytest
import yaml

from tests.deploy.tools import run, tool
from tests.helpers.lab import ROOT, WARMLINE

OLDEST_KUBERNETES = "1.33"
SECRET = dict.fromkeys(("ADMIN_TOKEN", "API_KEY", "CLUSTER_SECRET", "HOST_KEY", "VALKEY_PASSWORD"), "0123abcd")


@pytest.fixture(scope="module")
def objects():
    return list(yaml.safe_load_all(run(tool("kustomize"), "build", ROOT / "deploy/kubernetes")))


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


def config_of(objects, name):
    (volume,) = (volume for volume in pod_of(objects, name)["volumes"] if "configMap" in volume)
    (text,) = named(objects, "ConfigMap")[volume["configMap"]["name"]]["data"].values()
    return text


def test_every_object_fits_the_schema_of_its_kind(objects):
    for item in objects:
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
            for probe in (value for key, value in container.items() if key.endswith("Probe")):
                assert probe.get("httpGet", probe.get("tcpSocket"))["port"] in ports(pod)


@pytest.mark.parametrize("name", ["warmline-front", "warmline-host"])
def test_warmline_takes_its_config_with_the_variables_that_its_pod_gives(objects, tmp_path, name):
    pod, file = pod_of(objects, name), tmp_path / "warmline.yaml"
    (container,) = pod["containers"]
    given = {entry["name"]: SECRET[entry["valueFrom"]["secretKeyRef"]["key"]] for entry in container.get("env", ())}
    file.write_text(config_of(objects, name))
    run(WARMLINE, "check", "--config", file, env=SECRET if "envFrom" in container else given)
    config = yaml.safe_load(file.read_text())
    assert [config["listen"], config["admin_listen"]] == [f"0.0.0.0:{ports(pod)[port]}" for port in ("api", "admin")]


def test_the_fronts_find_the_hosts_and_valkey(objects):
    services = named(objects, "Service")
    addresses = dict(re.findall(r"(warmline-\w+):(\d+)", config_of(objects, "warmline-front")))
    assert addresses == {name: str(services[name]["spec"]["ports"][0]["port"]) for name in addresses}
    assert addresses.keys() == {"warmline-host", "warmline-valkey"}
    assert services["warmline-host"]["spec"]["clusterIP"] == "None"


def test_a_host_and_its_engine_agree_on_the_address_and_the_snapshot_folder(objects):
    config = yaml.safe_load(config_of(objects, "warmline-host"))
    args = pod_of(objects, "warmline-host")["initContainers"][-1]["args"]
    flags = dict(itertools.pairwise(args))
    assert config["models"][0]["workers"][0]["url"] == f"http://{flags['--host']}:{flags['--port']}"
    assert config["snapshots"]["dir"] == flags["--slot-save-path"]


def test_prometheus_scrapes_every_pod_of_both_tiers(objects, tmp_path):
    file = tmp_path / "prometheus.yml"
    file.write_text(config_of(objects, "warmline-prometheus"))
    run(tool("promtool"), "check", "config", "--syntax-only", file)
    scraped = []
    for job in yaml.safe_load(file.read_text())["scrape_configs"]:
        (lookup,) = job["dns_sd_configs"]
        service = named(objects, "Service")[lookup["names"][0]]["spec"]
        assert (service["clusterIP"], service["ports"][0]["port"]) == ("None", lookup["port"])
        scraped.append(selected(objects, service["selector"]))
    assert scraped == [pod_of(objects, "warmline-host"), pod_of(objects, "warmline-front")]
