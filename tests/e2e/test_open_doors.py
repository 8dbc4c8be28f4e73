"""What default settings keep out: other sites' pages, clients without a token, engines and other users."""

import os
import socket
import stat
import sys
from pathlib import Path

import pytest

from tests.helpers import cli
from tests.helpers.agent import Agent
from tests.helpers.edge import ask, code, key, reload, tenant
from tests.helpers.lab import ENGINE, Proxy
from tests.helpers.launching import engines_of, launched, launching
from tests.helpers.stand_in import StandIn
from tests.helpers.tap import Tap

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it looks into another process")
LOCAL = ["localhost", "LocalHost.:1", "10.1.2.3:8080", "[fe80::1]:1", "gpu1", "gpu1.local", "host.docker.internal:80"]
LOCAL += ["warmline.default.svc", "warmline.default.svc.cluster.local", socket.gethostname()]
FOREIGN = ["page.example", "127.0.0.1.page.example:80", "gpu1.local.page.example", "pagelocal.example.", "a!b.example"]


def status_at(proxy, host, **headers):
    return proxy.chat(ask(), {"Host": host} | headers).status


def test_without_tenants_the_api_answers_only_to_local_and_listed_names(lab):
    proxy = lab.before([lab.adopt(StandIn())])
    assert {status_at(proxy, host) for host in LOCAL} == {200}
    for host in FOREIGN:
        assert code(proxy.chat(ask(), {"Host": host})) == (403, "foreign_host")
        assert proxy.request("/v1/models", headers={"Host": host}).status == 403
        proxy.request("/readyz", headers={"Host": host}).ok()

    proxy.config["allowed_hosts"] = ["Page.Example", "*.corp.example"]
    assert "restart" not in reload(proxy)
    hosts = ("page.example:443", "a.b.corp.example", "corp.example", "evilcorp.example", "a.page.example")
    assert [status_at(proxy, host) for host in hosts] == [200, 200, 403, 403, 403]
    assert [proxy.admin("/api/status", headers={"Host": host}).status for host in (hosts[0], "gpu1")] == [403, 403]

    proxy.config["tenants"] = [tenant("a")]
    reload(proxy)
    assert status_at(proxy, "other.example", **key("a")) == 200


def test_on_a_network_only_browsers_need_a_known_name_until_some_are_listed(lab):
    proxy = lab.before([lab.adopt(StandIn())], listen="0.0.0.0:0")
    assert status_at(proxy, "gpu1.corp.example") == 200
    assert status_at(proxy, "page.example", Origin="http://page.example") == 403
    assert proxy.request("/v1/models", headers={"Host": "page.example", "Accept-Encoding": "gzip"}).status == 403
    with socket.create_connection(("127.0.0.1", proxy.port)) as front:
        front.sendall(b"GET /v1/warmline/host HTTP/1.1\r\nHost: gpu1.corp.example\r\n\r\n")
        assert front.recv(100).startswith(b"HTTP/1.1 200")
    proxy.config["allowed_hosts"] = "localhost"
    reload(proxy)
    assert [status_at(proxy, host) for host in ("gpu1.corp.example", "warmline:8080")] == [403, 200]


@pytest.mark.parametrize("entry", ["https://a.example", "a.example:80", "a.*.example", ".example", ""])
def test_an_allowed_host_must_be_a_name(tmp_path, entry):
    file = tmp_path / "hosts.yaml"
    file.write_text(f"models: [{{name: m, workers: ['127.0.0.1:1']}}]\nallowed_hosts: [ok.example, '{entry}']\n")
    assert "hosts.yaml:2: allowed_hosts[1]: takes a name" in cli.run("check", file, status=2)


def test_without_tenants_every_step_of_a_move_needs_the_admin_token(lab):
    proxy = lab.before([lab.adopt(StandIn())], admin_token="sesame")
    stored = "/v1/responses/" + proxy.request("/v1/responses", {"model": "m", "input": "Hi"}).ok().json()["id"]
    front, token = {"X-Warmline-Keys": "1" * 96}, {"Authorization": "Bearer sesame"}
    for verb in ("list", "export", "read", "import", "write", "finish", "forget", "done", "purge"):
        for offered in ({}, {"Authorization": "Bearer sesam"}):
            assert proxy.request(f"/v1/warmline/handover/{verb}?model=m", {}, front | offered).status == 403
    proxy.request(stored).ok()
    offers = [proxy.request("/v1/warmline/host", headers=headers).json()["hands_over"] for headers in ({}, token)]
    assert offers == [False, True]
    proxy.request("/v1/warmline/handover/purge?model=m", {}, front | token).ok()
    assert proxy.request(stored).status == 404


def test_no_reload_ends_authentication(lab):
    proxy = lab.before([lab.adopt(StandIn())], tenants=[tenant("a")], admin_token="sesame")
    del proxy.config["admin_token"]
    assert "need a restart: admin_token" in reload(proxy)
    for nothing in (None, []):
        proxy.config["tenants"] = nothing
        assert "would open the API" in reload(proxy)
        assert [proxy.chat(ask(), headers).status for headers in (key("a"), {})] == [200, 401]
    assert proxy.admin("/api/status").status == 401


@on_linux
def test_no_child_inherits_a_secret_unless_its_launch_passes_it_on(lab):
    secret = {"TEAM": "key-of-a", "COPY": "x,key-of-a", "PART": "s3cr3t-part", "WARMLINE_API_KEY": "unused-key"}
    secret |= {"STORE": "redis://:p%40ssword@127.0.0.1:1", "SALT": "our-cluster", "WORKER": "key-of-worker"}
    plain = {"FOLDER": "/opt/tiny/lib", "DEVICES": "0"}
    model = lab.models("attention")
    command = {"command": [ENGINE, "-m", model, "--port", "{port}", "--offline"], "env": {"GIVEN": "${WORKER}"}}
    attached = {"name": "far", "workers": [{"url": lab.adopt(StandIn()).url, "api_key": "${WORKER}"}]}
    config = {
        "engine": {"binary": ENGINE},
        "models": [launched("m", model), {"name": "own", "launch": command}, attached],
        "tenants": [{"name": "a", "api_keys": ["${TEAM}", "sk-${PART}", "tiny"]}],
        "cluster": {"valkey": "${STORE}", "secret": "${SALT}"},
    }
    proxy = lab.adopt(Proxy(lab.folder, "proxy", config)).start(env=secret | plain)
    proxy.wait_for(lambda: len(engines_of(proxy)) == 2, "both engines")
    given = []
    for pid in engines_of(proxy):
        names = {entry.partition("=")[0] for entry in Path(f"/proc/{pid}/environ").read_text().split("\0")}
        assert names & (secret | plain).keys() == plain.keys()
        given.append("GIVEN" in names)
    assert sorted(given) == [False, True]


@pytest.fixture
def loose_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def is_private(path):
    return not path.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO)


@on_linux
@pytest.mark.usefixtures("loose_umask")
def test_all_that_warmline_and_its_engine_write_is_private(lab):
    (lab.folder / "data" / "index").mkdir(parents=True)
    proxy = launching(lab, [launched("m", lab.models("attention"))], data_dir="data")
    proxy.chat(Agent("writer", 800, tools=()).body()).ok()
    (engine,) = engines_of(proxy)
    assert "Umask:\t0077" in Path(f"/proc/{engine}/status").read_text()
    proxy.stop()
    written = list(proxy.data_dir.rglob("*"))
    assert {".pack", ".log"} <= {path.suffix for path in written}
    assert [path for path in written if not is_private(path)] == []


@pytest.mark.usefixtures("loose_umask")
@pytest.mark.parametrize(("is_other_user", "memory"), [(False, "1GiB"), (False, 0), (True, 0)])
def test_an_attached_engine_saves_into_a_private_file_if_it_can(lab, is_other_user, memory):
    lab.snapshots.chmod(0o777 if is_other_user else 0o755)
    tap, found = lab.adopt(Tap(lab.engine())), []
    proxy, forward = lab.before([tap], snapshots={"memory": memory}), tap.behave

    def watch(call):
        file = lab.snapshots / call.body.get("filename", "none")
        if call.path.endswith("action=save"):
            found.append(file.exists() and is_private(file))
            if is_other_user and file.exists():
                return call.send_json({"error": {"message": "Permission denied"}}, 500)
        return forward(call)

    tap.behave = watch
    proxy.chat(Agent("writer", 800, tools=()).body()).ok()
    proxy.stop()
    assert set(found) == ({True, False} if is_other_user else {True})
    assert {is_private(file) for file in lab.snapshots.iterdir()} == {True}


def test_an_engines_log_quotes_no_prompt_and_a_purge_empties_it(lab):
    proxy = launching(lab, [launched(name, lab.models("attention")) for name in ("m", "m-1")])
    opening = "The same opening, which is long enough to be kept. " * 4
    for ending in ("aQ7Z9", "bQ7Z9", "cQ7Z9"):
        proxy.chat(ask(opening + ending, max_tokens=1)).ok()
    logs = proxy.data_dir / "logs"
    proxy.admin("/api/models/m/unload", {})
    proxy.wait_for(lambda: len(engines_of(proxy)) == 1, "the engine's end")
    assert "task" in (logs / "m-0.log").read_text(errors="replace")
    assert b"Q7Z9" not in (logs / "m-0.log").read_bytes()

    (logs / "m-0.log.1").write_text("an error that quotes Q7Z9\n")
    proxy.admin("/api/cache/purge", {"model": "m"}).ok()
    assert {log.name for log in logs.iterdir() if log.stat().st_size} == {"m-1-0.log"}
