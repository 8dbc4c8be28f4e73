"""docker-compose.yml, as far as it can be tested without a Docker engine."""

import functools
import json
import re
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.deploy.native_stack import NativeStack
from tests.deploy.tools import alert_rules, compose_config, query, run
from tests.helpers import web
from tests.helpers.agent import FRAMING, Agent
from tests.helpers.lab import ROOT

COMPOSE = ROOT / "deploy/compose"
DOCKERFILE = (ROOT / "deploy/Dockerfile").read_text()
VARIANTS = {"cpu": (), "cuda": ("deploy/compose/cuda.yml",), "rocm": ("deploy/compose/rocm.yml",)}


@functools.cache
def services(variant="cpu"):
    return compose_config(*VARIANTS[variant], RENDER_GID="110")["services"]


def stage(name):
    return re.search(rf"^FROM \S+ AS {name}\n(.*?)(?=^FROM |\Z)", DOCKERFILE, re.DOTALL | re.MULTILINE)[1]


@pytest.fixture
def hub(tmp_path):
    """A web server for the files in its `folder`, which lists the paths that it was `asked` for."""

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            server.asked.append(self.path)

    folder = tmp_path / "hub"
    folder.mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder)) as server:
        server.folder, server.asked, server.url = folder, [], f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("variant", VARIANTS)
def test_ports_are_on_loopback_images_are_pinned_and_mounts_exist(variant):
    published = {name: spec["ports"] for name, spec in services(variant).items() if "ports" in spec}
    assert set(published) == {"warmline", "prometheus", "grafana"}
    assert {port["host_ip"] for ports in published.values() for port in ports} == {"127.0.0.1"}
    for spec in services(variant).values():
        assert stage(spec["build"]["target"]) if "build" in spec else re.search(r":.*(\d+\.\d+|b\d+)$", spec["image"])
        assert all(Path(mount["source"]).exists() for mount in spec["volumes"] if mount["type"] == "bind")


@pytest.mark.parametrize("variant", ["cuda", "rocm"])
def test_a_gpu_override_gives_both_workers_a_device_and_keeps_their_settings(variant):
    for name in ("worker-1", "worker-2"):
        worker, plain = services(variant)[name], services()[name]
        assert all(worker[key] == plain[key] for key in ("command", "user", "volumes"))
        assert worker["environment"].items() > plain["environment"].items()
        if variant == "cuda":
            assert worker["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
        else:
            assert ("/dev/kfd" in str(worker["devices"]), worker["group_add"]) == (True, ["110"])


@pytest.mark.parametrize(("variant", "tag"), [("cpu", "server"), ("cuda", "server-cuda"), ("rocm", "server-rocm")])
@pytest.mark.parametrize(("version", "suffix"), [("", ""), ("v1.0.0", "-v1.0.0")])
def test_one_variable_sets_the_engines_version_for_every_backend(variant, tag, version, suffix):
    project = compose_config(*VARIANTS[variant], RENDER_GID="110", ENGINE_VERSION=version)["services"]
    assert project["worker-1"]["build"] == project["worker-2"]["build"]
    defaults = dict(re.findall(r"^ARG (\w+)=(.*)", DOCKERFILE.split("\nFROM ")[0], re.MULTILINE))
    arguments = defaults | project["worker-1"]["build"]["args"]
    bases = {name: base for base, name in re.findall(r"^FROM (\S+) AS (\S+)", DOCKERFILE, re.MULTILINE)}

    def base_of(name):  # a Dockerfile expands variables as a shell does
        return run("/bin/sh", "-c", f'printf %s "{bases[name]}"', env=arguments)

    assert base_of(base_of(project["worker-1"]["build"]["target"])) == f"ghcr.io/ggml-org/llama.cpp:{tag}{suffix}"


def test_those_who_share_volumes_are_one_user_who_is_not_root():
    user = re.search(r"^USER (\S+)", stage("warmline"), re.MULTILINE)[1]
    uid, gid = user.split(":")
    assert uid != "0"
    assert f"--uid {uid} " in stage("base")
    assert {services()[name]["user"] for name in ("prepare", "worker-1", "worker-2")} == {user}
    assert services()["prometheus"]["group_add"] == [gid]
    owned = re.search(r"install -d -o warmline (.*)", stage("base"))[1].split()
    mounts = [mount for name in ("prepare", "warmline") for mount in services()[name]["volumes"]]
    assert {mount["target"] for mount in mounts if mount["type"] == "volume"} <= {*owned, "/dev/shm"}
    # Every user can write to a tmpfs.
    for name in ("warmline", "worker-1", "worker-2"):
        assert [mount["source"] for mount in services()[name]["volumes"] if mount["target"] == "/dev/shm"] == [
            "staging"
        ]


def test_the_build_context_has_every_folder_that_cmake_reads():
    folders = re.search(r"foreach\(folder IN ITEMS (.*)\)", (ROOT / "CMakeLists.txt").read_text())[1].split()
    scripts = [ROOT / folder / "CMakeLists.txt" for folder in folders]
    outside = r"(?:\.\.|\$\{PROJECT_SOURCE_DIR\})/([\w.-]+)"
    needed = {*folders, *(name for script in scripts for name in re.findall(outside, script.read_text()))}
    needed.remove("build-msgpack")  # the image unpacks it itself, when it installs the packages
    assert "install_packages build" in (ROOT / "deploy/Dockerfile").read_text()
    assert needed <= set(re.findall(r"^!(.*)", (ROOT / ".dockerignore").read_text(), re.MULTILINE))


def test_a_stop_leaves_more_time_than_a_drain_takes():
    def drain_minutes(file):
        return int(yaml.safe_load(file.read_text())["timeouts"]["drain"].removesuffix("m"))

    grace = re.fullmatch(r"(\d+)m0s", services()["warmline"]["stop_grace_period"])
    assert int(grace[1]) > drain_minutes(COMPOSE / "warmline.yaml")
    timeout = re.search(r"TimeoutStopSec=(\d+)min", (ROOT / "deploy/warmline.service").read_text())
    assert int(timeout[1]) > drain_minutes(ROOT / "deploy/warmline.yaml")


def test_grafana_is_pointed_at_prometheus_and_at_the_boards():
    grafana = services()["grafana"]
    mounts = {Path(mount["target"]): Path(mount["source"]) for mount in grafana["volumes"]}
    provisioned = {target.parent.name: file for target, file in mounts.items() if "provisioning" in target.parts}
    (source,) = yaml.safe_load(provisioned["datasources"].read_text())["datasources"]
    assert source["url"] == f"http://prometheus:{services()['prometheus']['ports'][0]['target']}"
    scraping = yaml.safe_load((COMPOSE / "prometheus.yml").read_text())["global"]
    assert source["jsonData"]["timeInterval"] == scraping["scrape_interval"]
    (provider,) = yaml.safe_load(provisioned["dashboards"].read_text())["providers"]
    home = Path(grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"])
    assert home.parent == Path(provider["options"]["path"])
    assert json.loads((mounts[home.parent] / home.name).read_text())["panels"]


def test_prepare_fetches_each_model_once_and_refuses_what_is_none(tmp_path, hub):
    def prepare(file, **variables):
        command = ["bash", COMPOSE / "prepare.sh", tmp_path, tmp_path]
        env = {"PATH": "/usr/bin:/bin", "MODEL_URL": f"{hub.url}/{file}"} | variables
        return subprocess.run(command, env=env, capture_output=True, text=True, timeout=60)

    current, token = tmp_path / "current.gguf", tmp_path / "admin-token"
    for name in ("a", "b"):
        (hub.folder / name).mkdir()
        (hub.folder / name / "m.gguf").write_text(f"GGUF {name}")
    (hub.folder / "page").write_text("<html>")
    tokens = set()
    for name in ("a", "b", "a"):
        assert prepare(f"{name}/m.gguf?download=true").returncode == 0
        assert current.read_text() == f"GGUF {name}"
        tokens.add(token.read_text())
    assert (len(hub.asked), [len(each) for each in tokens]) == (2, [48])
    assert [file.stat().st_mode & 0o777 for file in (token, tmp_path / "worker-key")] == [0o640, 0o600]

    for file, cause in (("page", "not lead to a GGUF file"), ("absent", "Could not download")):
        result = prepare(file, WARMLINE_ADMIN_TOKEN="chosen")
        assert (result.returncode, cause in result.stderr) == (1, True)
    assert (current.read_text(), token.read_text()) == ("GGUF a", "chosen")


def test_the_stack_serves_warm_turns_before_and_after_a_restart(lab, hub):
    (hub.folder / "m.gguf").symlink_to(lab.models("hybrid"))
    project = compose_config(MODEL_URL=f"{hub.url}/m.gguf", LLAMA_ARG_THREADS="1", WORKER_CONTEXT="8192")
    stack, agent = NativeStack(lab, project, left_out=["grafana"]), Agent("composed")
    health_check = json.loads(re.search(r"^HEALTHCHECK .*CMD (.*)", stage("warmline"), re.MULTILINE)[1])
    stack.specs["warmline"]["healthcheck"] = {"test": ["CMD", *health_check]}

    def turn():
        stack.await_condition("warmline", "service_healthy")
        answer = stack.services["warmline"].request("/v1/chat/completions", agent.body()).ok()
        agent.hear(answer.json()["choices"][0]["message"])
        usage = answer.json()["usage"]
        waited_for = usage["prompt_tokens"] - usage["prompt_tokens_details"]["cached_tokens"]
        return answer.headers["X-Warmline-Cache"], waited_for <= agent.step + FRAMING

    stack.up()
    assert [turn(), turn()] == [("cold", False), ("live", True)]
    assert not re.search("faithful continuation|no snapshots", stack.services["warmline"].log)
    assert web.request(stack.ports["worker-1", 8080], "/slots").status == 401
    assert web.request(stack.ports["warmline", 9464], "/metrics").status == 401

    stack.down()
    stack.up()
    assert turn() == ("snapshot", True)
    assert hub.asked == ["/m.gguf"]

    prometheus = stack.services["prometheus"]
    prometheus.wait_for(lambda: prometheus.request("/-/ready").status == 200, "Prometheus")
    prometheus.wait_for(lambda: query(prometheus, 'warmline_turns_total{source="snapshot"}') == [1], "a scrape")
    assert query(prometheus, 'warmline_worker_up{job="warmline"}') == [1, 1]
    groups = prometheus.request("/api/v1/rules").json()["data"]["groups"]
    assert {rule["name"] for group in groups for rule in group["rules"]} == set(alert_rules())
    stack.down()
