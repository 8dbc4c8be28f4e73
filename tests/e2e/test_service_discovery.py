"""Workers from a Kubernetes Service, on a stand-in for the API server. tests/containers has a real cluster."""

import contextlib
import json
import threading
from urllib.parse import parse_qs, urlsplit

import pytest

from tests.e2e.test_discovery import await_failure, await_workers
from tests.helpers import web
from tests.helpers.edge import CHAT, Gate, ask, code, reload
from tests.helpers.stand_in import Call, StandIn

READY = {"ready": True, "serving": True, "terminating": False}
TERMINATING = {"ready": False, "serving": True, "terminating": True}


def status(number, message):
    return {"kind": "Status", "status": "Failure", "message": message, "code": number}


class ApiCall(Call):
    def do_GET(self):  # noqa: N802
        api, target = self.server.worker, urlsplit(self.path)
        query = {name: values[0] for name, values in parse_qs(target.query).items()}
        assert target.path == "/apis/discovery.k8s.io/v1/namespaces/ml/endpointslices"
        assert query["labelSelector"] == "kubernetes.io/service-name=vllm"
        verb = "watch" if "watch" in query else "list"
        api.calls.append(verb)
        if self.headers["Authorization"] != f"Bearer {api.token}" or verb in api.forbidden:
            return self.send_json(status(403, f"cannot {verb} resource endpointslices"), 403)
        with api.changed:
            listed = {"kind": "EndpointSliceList", "metadata": {"resourceVersion": str(api.version)}}
            listed["items"] = api.slices
        return self.send_json(listed) if verb == "list" else self.watch(api, query["resourceVersion"])

    def watch(self, api, version):
        self.open_stream()
        api.watches += 1
        with api.changed:
            api.changed.wait_for(lambda: str(api.version) != version, 60)
            line = f"{json.dumps(api.event)}\n".encode()
        with contextlib.suppress(OSError):
            self.wfile.write(f"{len(line):x}\r\n".encode() + line + b"\r\n")
            self.wait_for_hang_up()


class ApiServer(StandIn):
    handler = ApiCall

    def __init__(self, tls):
        super().__init__(tls=tls)
        self.changed, self.version, self.token, self.forbidden = threading.Condition(), 0, "first", ()
        self.watches = 0
        self.publish({})

    def publish(self, pods, event=None):
        """`pods` maps each worker to its conditions."""
        with self.changed:
            self.slices = [
                {"addressType": "IPv4", "ports": [{"name": "http", "port": pod.port}]}
                | {"endpoints": [{"addresses": ["127.0.0.1"], "conditions": conditions}]}
                for pod, conditions in pods.items()
            ] or [{"addressType": "IPv4", "endpoints": None, "ports": None}]
            self.event = event or {"type": "MODIFIED", "object": self.slices[0]}
            self.version += 1
            self.changed.notify_all()


@pytest.fixture
def api(lab, pairs, monkeypatch):
    server = lab.adopt(ApiServer(pairs["good"].serving()))
    for name, text in {"token": "first", "namespace": "ml", "ca.crt": pairs["ca"].certificate.read_text()}.items():
        (lab.folder / name).write_text(text)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(server.port))
    return server


def before_service(lab, interval="1h", **config):
    """With the long interval, only the watch can show a change."""
    source = {"kubernetes": {"service": "vllm", "account": lab.folder}, "interval": interval, "engine": "openai"}
    return lab.proxy({"models": [{"name": "m", "discovery": [source]}]} | config, ready=False)


def test_a_terminating_pod_finishes_its_turn_and_gets_no_other(lab, api):
    gate = Gate()
    old, new = lab.adopt(StandIn(gate)), lab.adopt(StandIn())
    proxy = before_service(lab)
    proxy.wait_for(lambda: proxy.admin("/readyz?started=true").status == 200, "the first list")
    assert (proxy.admin("/readyz").status, code(proxy.chat(ask()))) == (503, (503, "no_worker"))

    api.publish({old: READY, new: {"ready": False}})
    await_workers(proxy, old)
    stream = gate.hold(proxy, stream=True)
    (lab.folder / "token").write_text("renewed")
    api.token = "renewed"
    api.publish({old: TERMINATING, new: READY})
    proxy.wait_for(lambda: f"{old.name} is no longer listed" in proxy.log, "the drain")
    assert {proxy.chat(ask(str(number))).ok().headers["X-Warmline-Worker"] for number in range(4)} == {new.name}
    assert gate.finish(stream).text.endswith("data: [DONE]\n\n")
    await_workers(proxy, new)
    assert api.calls.count("list") == 3 and proxy.metric("discovery_failures_total") == 0


def test_a_turn_waits_for_the_probe_of_the_only_pod_that_is_left(lab, api):
    may_answer = threading.Event()

    class SlowCall(Call):
        def do_GET(self):  # noqa: N802
            may_answer.wait(60)
            super().do_GET()

    old, new = lab.adopt(StandIn()), lab.adopt(type("Slow", (StandIn,), {"handler": SlowCall})())
    api.publish({old: READY})
    proxy = before_service(lab, timeouts={"health_check": "1m"})
    await_workers(proxy, old)
    api.publish({old: TERMINATING, new: READY})
    proxy.wait_for(lambda: f"{old.name} is no longer listed" in proxy.log, "the drain")
    turn = web.begin(proxy.port, CHAT, ask())
    proxy.wait_for(lambda: proxy.admin("/api/turns/running").json()["turns"], "the turn to wait")
    may_answer.set()
    assert web.finish(turn).ok().headers["X-Warmline-Worker"] == new.name


def test_all_the_turns_of_a_pod_that_is_stopped_under_them_go_on(lab, api):
    """It still passes its health check, and its turns are more than the retry budget allows."""
    stopped = threading.Event()
    old, new = lab.adopt(StandIn(lambda call: stopped.wait(60) and call.hang_up())), lab.adopt(StandIn())
    api.publish({old: READY})
    proxy = before_service(lab, limits={"worker_failures": 0})
    await_workers(proxy, old)
    turns = [web.begin(proxy.port, CHAT, ask(str(number))) for number in range(40)]
    proxy.wait_for(lambda: len(old.calls) >= len(turns), "the turns to arrive")
    api.publish({old: TERMINATING, new: READY})
    await_workers(proxy, old, new)
    stopped.set()
    assert {web.finish(turn).ok().headers["X-Warmline-Worker"] for turn in turns} == {new.name}


def test_trouble_with_the_api_server_is_named_and_keeps_the_workers(lab, api):
    first, second = lab.adopt(StandIn()), lab.adopt(StandIn())
    api.forbidden = ("list",)
    proxy = before_service(lab, "30ms")
    await_failure(proxy, "answered 403: cannot list resource endpointslices")
    assert proxy.admin("/readyz?started=true").status == 503
    api.publish({first: READY})
    api.forbidden = ("watch",)
    await_failure(proxy, "keeps its 1 workers: the API server answered 403: cannot watch")
    api.forbidden = ()
    proxy.wait_for(lambda: api.watches, "a watch")
    api.publish({second: READY}, {"type": "ERROR", "object": status(410, "too old resource version")})
    await_workers(proxy, second)
    assert "too old" not in proxy.log
    api.kill()
    await_failure(proxy, "cannot connect")
    assert proxy.chat(ask()).ok().headers["X-Warmline-Worker"] == second.name


def test_a_reload_of_the_source_keeps_its_pods_with_the_new_settings(lab, api):
    pod = lab.adopt(StandIn())
    api.publish({pod: READY})
    proxy = before_service(lab, "30ms")
    await_workers(proxy, pod)
    proxy.config["models"][0]["discovery"][0]["api_key"] = "rotated"
    reload(proxy)

    def has_new_key():
        return proxy.chat(ask()).status == 200 and pod.calls[-1].headers["Authorization"] == "Bearer rotated"

    proxy.wait_for(has_new_key, "the new key")
