"""docker-compose.yml, as far as it can be tested without a Docker engine. scripts/test-compose.sh runs it."""

import functools
import json
import re
import subprocess
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import yaml

from tests.deploy.tools import compose_config, run, tool
from tests.helpers.lab import ENGINE, ROOT, Engine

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
        assert all(worker[key] == plain[key] for key in ("entrypoint", "command", "user", "volumes"))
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

    # A Dockerfile expands variables as a shell does.
    base = run("/bin/sh", "-c", f'printf %s "{bases[project["worker-1"]["build"]["target"]]}"', env=arguments)
    assert base == f"ghcr.io/ggml-org/llama.cpp:{tag}{suffix}"


def test_a_build_without_buildkit_pulls_one_engine_and_compiles_only_for_warmline():
    """That builder runs every stage up to its target, and refuses the options that came with BuildKit."""
    assert len(re.findall(r"^FROM \S*llama", DOCKERFILE, re.MULTILINE)) == 1
    assert re.findall(r"^FROM \S+ AS (\S+)", DOCKERFILE, re.MULTILINE)[-2:] == ["build", "warmline"]
    assert re.findall(r"^(?:RUN|COPY|ADD) (--(?!from=)\S+)", DOCKERFILE, re.MULTILINE) == []


@pytest.mark.parametrize(
    ("variable", "readers"),
    [("WARMLINE_ADMIN_TOKEN", {"warmline"}), ("MODEL_URL", {"warmline", "worker-1", "worker-2"})],
)
def test_a_new_value_for_prepare_recreates_those_who_read_its_files_only_at_their_start(variable, readers):
    changed = compose_config(**{variable: "new"})["services"]
    assert {name for name in changed if changed[name] != services()[name]} == {"prepare", *readers}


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
    assert {services()[name]["stop_grace_period"] for name in ("worker-1", "worker-2")} == {grace[0]}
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


def test_actionlint_finds_no_fault_in_the_workflow_that_runs_containers():
    run(tool("actionlint"), ROOT / ".github/workflows/containers.yml")


def test_a_workers_log_quotes_no_prompt(lab):
    if b"LLAMA_SERVER_SLOTS_N_DIFF" not in ENGINE.read_bytes():
        pytest.skip("this engine is older than those of the images")
    engine = lab.adopt(Engine(lab.folder, lab.models("attention")))
    engine.env = {name: value for name, value in services()["worker-1"]["environment"].items() if "SLOTS" in name}
    engine.start()
    for prompt in ("The same start, ~~~~", "The same start, ^^^^"):
        engine.request("/completion", {"prompt": prompt, "n_predict": 1}).ok()
    engine.process.terminate()  # which writes out its log
    engine.process.wait(60)
    assert "new: ..." in engine.log and "~~" not in engine.log and "^^" not in engine.log
