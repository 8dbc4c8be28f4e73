"""What shows of turns as they happen: in the admin API, in the request log and in a terminal."""

import contextlib
import json
import os
import pty
import queue
import re
import socket
import subprocess
import termios
import threading

import pytest

from tests.helpers import cli, web
from tests.helpers.agent import Agent
from tests.helpers.edge import CHAT, Gate, Wire, ask, code, head, key, tenant
from tests.helpers.lab import Proxy
from tests.helpers.launching import launched, launching
from tests.helpers.stand_in import StandIn, chunk
from tests.helpers.tap import Tap


def running(proxy):
    return proxy.admin("/api/turns/running").ok().json()["turns"]


def turn_with(proxy, **wanted):
    return web.until(lambda: next((t for t in running(proxy) if wanted.items() <= t.items()), None), str(wanted))


def logged(proxy, count):
    web.until(lambda: proxy.stdout.read_text().count("\n") >= count, "the log")
    return [json.loads(line) for line in proxy.stdout.read_text().splitlines()]


class Steps:
    """A stand-in's behaviour: it streams the chunks that the test gives it."""

    def __init__(self):
        self.chunks = queue.Queue()

    def __call__(self, call):
        call.open_stream()
        while step := self.chunks.get(timeout=60):
            call.send_event(step)
        call.end_stream()

    def prefill(self, processed):
        self.chunks.put(chunk({}) | {"prompt_progress": {"total": 9000, "cache": 1000, "processed": processed}})

    def say(self, *words):
        for word in words:
            self.chunks.put(chunk({"content": word}))

    def end(self):
        self.chunks.put(None)


def test_a_running_turn_shows_its_client_and_each_phase(lab):
    steps = Steps()
    worker = lab.adopt(StandIn(steps))
    config = {"models": [{"name": "m", "workers": [{"url": worker.url, "max_concurrent": 1}]}]}
    proxy = lab.proxy(config | {"tenants": [tenant("ann")]})
    assert code(proxy.admin("/api/turns/last")) == (404, "turn_not_found")
    first = web.begin(proxy.port, CHAT, ask(stream=True), key("ann") | {"User-Agent": "a" * 300})
    turn = turn_with(proxy, phase="prefill", model="m", tenant="ann", client="127.0.0.1", worker=worker.name)
    assert (turn["agent"], "prefilled_tokens" in turn) == ("a" * 200, False)
    second = web.begin(proxy.port, CHAT, ask("Another", stream=True), key("ann"))
    assert "worker" not in turn_with(proxy, phase="queued")
    second.close()

    steps.prefill(1000)
    steps.prefill(3000)
    assert turn_with(proxy, prompt_tokens=9000, cached_tokens=1000, prefilled_tokens=2000)["tokens_per_second"] >= 0
    steps.say("One", " two", " three")
    assert turn_with(proxy, phase="decoding", completion_tokens=3)["tokens_per_second"] >= 0
    web.until(lambda: len(running(proxy)) == 1, "the second client to be gone")
    steps.end()
    assert web.finish(first).ok().headers["X-Request-Id"] == turn["id"]
    proxy.request("/api/tags", headers=key("ann"))
    proxy.request("/v1/messages/count_tokens", ask(), key("ann")).ok()
    web.until(lambda: not running(proxy), "the end")
    assert proxy.admin("/api/turns/last").ok().json()["id"] == turn["id"]


def test_a_turn_that_is_answered_in_one_piece_claims_no_phase(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))])
    held = gate.hold(proxy)
    assert [turn["phase"] for turn in running(proxy)] == ["running"]
    gate.finish(held).ok()


@pytest.mark.parametrize(("kind", "path"), [("hybrid", "/completion"), ("attention", CHAT)])
def test_a_real_engines_prefill_is_followed_also_where_warmline_orders_it(lab, kind, path):
    """A hybrid model is prefilled up to a mark before the request is sent. The client asks for no stream."""
    engine, seen = lab.engine(kind, args=["--batch-size", 256]), threading.Event()
    tap = lab.adopt(Tap(engine))
    proxy, relay = lab.before([tap], snapshots={"save_growth": 512}), tap.behave

    def pause_after_a_batch(call):
        if call.path != path or not call.body.get("return_progress"):
            return relay(call)
        call.open_stream()
        for event in engine.request(call.path, call.body).events():
            call.send_event(event)
            if event.get("prompt_progress", {}).get("processed", 0) >= 256:
                seen.wait(60)
        return call.wfile.write(b"0\r\n\r\n")

    tap.behave = pause_after_a_batch
    texts = {"system": "many words " * 70, "user": "Hello."}
    body = ask(messages=[{"role": role, "content": text} for role, text in texts.items()], max_tokens=1)
    connection = web.begin(proxy.port, CHAT, body)
    turn = turn_with(proxy, phase="prefill", cached_tokens=0, prefilled_tokens=256)
    seen.set()
    assert turn["tokens_per_second"] > 0
    assert turn["prompt_tokens"] == web.finish(connection).ok().json()["usage"]["prompt_tokens"]


def test_an_engines_log_is_followed_through_a_load_a_purge_and_a_restart(lab):
    proxy = launching(lab, [launched("m", lab.models("attention"))], loading={"max_models": 1})
    file, cursor = proxy.data_dir / "logs" / "m-0.log", proxy.admin("/api/models/m/logs").ok().json()["cursor"]

    def newer():
        nonlocal cursor
        answer = proxy.admin(f"/api/models/m/logs?after={cursor}").ok().json()
        cursor = answer["cursor"]
        return answer["logs"][0]["lines"]

    Agent("logged", 10, tools=()).turn(proxy)
    lines = newer()
    assert lines
    proxy.restart()
    lines += newer()
    assert lines == proxy.admin("/api/models/m/logs?lines=10000").json()["logs"][0]["lines"]
    assert newer() == []
    proxy.admin("/api/cache/purge", {"all": True}).ok()
    file.write_text("after the purge\n")
    assert newer() == ["after the purge"]
    assert code(proxy.admin("/api/models/m/logs?after=7")) == (400, "invalid_request")


def test_the_admin_chat_is_a_turn_of_the_tenant_whose_key_it_brings(lab):
    gate = Gate()
    tenants = [tenant("ann", max_concurrent=1)]
    proxy = lab.before([lab.adopt(StandIn(gate))], admin_token="sesame", tenants=tenants)
    admin, ann = {"Authorization": "Bearer sesame"}, {"X-Api-Key": "key-of-ann"}
    assert proxy.admin("/api/status", headers=admin).json()["has_tenants"]
    assert code(proxy.admin("/api/chat", ask(), ann)) == (401, "invalid_admin_token")
    for wrong in ({}, {"X-Api-Key": "sesame"}):
        assert code(proxy.admin("/api/chat", ask(), admin | wrong)) == (401, "invalid_api_key")
    assert proxy.admin("/api/chat", headers=admin | ann).status == 405

    answer = proxy.admin("/api/chat", ask(stream=True), admin | ann).ok()
    assert answer.events()[0]["choices"][0]["delta"]["content"] == "Fine.\n"
    assert (answer.headers["X-Warmline-Cache"], answer.headers["X-Content-Type-Options"]) == ("cold", "nosniff")
    assert (proxy.report(answer)["tenant"], proxy.report(answer)["route"]) == ("ann", "chat")
    held = gate.hold(proxy, key("ann"))
    assert code(proxy.admin("/api/chat", ask(), admin | ann)) == (429, "concurrency_limit_exceeded")
    gate.finish(held).ok()


def test_the_admin_chat_is_refused_while_the_server_drains(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))])
    proxy.admin("/api/chat", ask()).ok()
    held = gate.hold(proxy)
    proxy.process.terminate()
    web.until(lambda: proxy.admin("/readyz").status == 503, "the drain")
    assert code(proxy.admin("/api/chat", ask())) == (503, "draining")
    gate.finish(held).ok()
    assert proxy.process.wait(60) == 0


def test_no_action_is_open_to_another_sites_page(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker], cors={"origins": ["*"]})
    paths = ["/api/chat", "/api/reload", "/api/cache/purge", "/api/workers", "/api/models/m/load"]
    paths += ["/api/models/m/unload", f"/api/workers/{worker.name}/drain", f"/api/workers/{worker.name}/resume"]
    for method, path in [*(("POST", path) for path in paths), ("DELETE", f"/api/workers/{worker.name}")]:
        for foreign in ({"Origin": "http://evil.test"}, {"Sec-Fetch-Site": "same-site"}, {"Host": "evil.test"}):
            assert proxy.admin(path, ask(), foreign, method).status == 403, (path, foreign)
        preflight = {"Origin": "http://evil.test", "Access-Control-Request-Method": method}
        assert "Access-Control-Allow-Origin" not in proxy.admin(path, None, preflight, "OPTIONS").headers
    for path in paths:
        assert proxy.admin(path, ask(), {"Content-Type": "text/plain"}).status == 415
    assert not worker.calls


def test_probes_and_cancellations_are_logged_with_their_paths_and_are_no_failures(lab):
    gate = Gate()
    worker = lab.adopt(StandIn(gate))
    models = [{"name": name, "workers": [{"url": worker.url, "model": "m"}]} for name in ("m", "n")]
    proxy = lab.proxy({"models": models, "tenants": [tenant("ann")]})
    reads = ("/", "/api/tags", "/api/version", "/favicon.ico", "/v1/models/x", "/props", "/slots", CHAT)
    probes = [*(("GET", path) for path in reads), ("HEAD", "/api/hello"), ("POST", "/api/show"), ("OPTIONS", "/v1")]
    for headers in (key("ann"), {}):
        for method, path in probes:
            assert proxy.request(f"{path}?key=hush", None, headers, method).status >= 400
    gate.hold(proxy, key("ann")).close()
    *lines, cancelled = logged(proxy, 2 * len(probes) + 1)
    gate.opened.set()
    assert [(line["method"], line["path"], line.get("error")) for line in lines] == [(*p, None) for p in probes * 2]
    assert (cancelled["status"], cancelled["path"], cancelled.get("error")) == (499, CHAT, None)
    traffic = proxy.admin("/api/status").json()["traffic"]
    assert (traffic["requests"], traffic["errors"], traffic["cancelled"]) == (1, 0, 1)
    assert (proxy.metric("requests_total"), proxy.metric("errors_total")) == (1, 0)
    assert proxy.admin("/api/turns").json()["turns"] == [cancelled]

    assert proxy.request("/api/tags", headers=key("nobody")).status == proxy.chat(ask()).status == 401
    assert proxy.request("/api/generate", ask(), key("ann")).status == 404
    assert proxy.chat(ask(model="x"), key("ann")).status == 404
    assert proxy.metric("errors_total") == 4


class InTerminal(Proxy):
    """A proxy whose output goes to a terminal, which is read on a thread."""

    shown = b""

    def spawn(self, command, env=None):
        self.window, self.terminal = pty.openpty()
        env = os.environ | {"TERM": "xterm", "NO_COLOR": "1"}
        self.process = subprocess.Popen([*map(str, command)], stdout=self.terminal, stderr=self.terminal, env=env)
        threading.Thread(target=self.read, daemon=True).start()

    def read(self):
        with contextlib.suppress(OSError):
            while more := os.read(self.window, 65536):
                self.shown += more
        os.close(self.window)

    @property
    def log(self):
        return self.shown.decode(errors="backslashreplace")

    def kill(self):
        super().kill()
        os.close(self.terminal)


def in_terminal(lab, worker):
    return lab.adopt(InTerminal(lab.folder, "shown", {"models": [{"name": "m", "workers": [worker.url]}]})).start()


def test_a_terminal_gets_readable_lines_and_a_long_prefills_progress(lab):
    steps = Steps()
    proxy = in_terminal(lab, lab.adopt(StandIn(steps)))
    turn = web.begin(proxy.port, CHAT, ask(stream=True), {"User-Agent": "agent/1.0 (test)"})
    steps.prefill(5000)
    proxy.wait_for(lambda: "m: prefill [##########..........] 4,000 of 8,000" in proxy.log, "the progress")
    steps.say("Fine", ".")
    steps.end()
    web.finish(turn).ok()
    line = r"\d\d:\d\d:\d\d m: cold, 300 in, first token [\d.]+ s, 2 out at [\d.,]+ tok/s \(agent/1.0\)\r\n"
    proxy.wait_for(lambda: re.search(line, proxy.log), "the turn's line")
    Wire(proxy, head("User-Agent: a@2J\tb", start="GET /api/tags HTTP/1.1").replace(b"@", b"\x9b")).answer()
    proxy.wait_for(lambda: r"GET /api/tags: a probe, answered 404 (a\x9b2J\u0009b)" in proxy.log, "the probe's line")
    assert b"\x9b" not in proxy.shown and '{"time"' not in proxy.log
    assert "\r\033[K" in proxy.log.rpartition("prefill [")[2]
    assert re.search(r"^\d\d:\d\d:\d\d info listening on", proxy.log, re.MULTILINE)


def test_a_terminal_that_is_stopped_holds_up_neither_turns_nor_the_exit(lab):
    proxy = in_terminal(lab, lab.adopt(StandIn()))
    proxy.wait_for(lambda: "is ready" in proxy.log, "the greeting")
    termios.tcflow(proxy.terminal, termios.TCOOFF)
    proxy.admin("/api/reload", {}).ok()  # which is logged
    proxy.chat(ask()).ok()
    termios.tcflow(proxy.terminal, termios.TCOON)
    proxy.wait_for(lambda: "reload" in proxy.log and "m: cold" in proxy.log, "the lines that waited")
    termios.tcflow(proxy.terminal, termios.TCOOFF)
    proxy.chat(ask()).ok()
    proxy.stop()


@pytest.mark.parametrize(("setting", "flag"), [("listen", "--listen"), ("admin_listen", "--admin-listen")])
def test_a_busy_port_is_reported_with_the_way_to_another(tmp_path, setting, flag):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        address = f"127.0.0.1:{busy.getsockname()[1]}"
        proxy = Proxy(tmp_path, "second", {"models": [{"name": "m", "workers": [address]}], setting: address})
        proxy.write_config()
        message = cli.run("serve", "--config", proxy.file, status=1)
    assert f"{address}: the port is already in use. Choose another address with {flag}, or with {setting} " in message


def test_a_second_server_names_the_data_folder_that_is_in_use(lab):
    proxy = lab.before([lab.adopt(StandIn())])
    message = cli.run("serve", "--config", proxy.file, status=1)
    assert f"another warmline is using the data folder {proxy.data_dir}. " in message
    proxy.chat(ask()).ok()
