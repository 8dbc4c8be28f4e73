"""Who may use the admin listener, what it reports, and workers that come and go."""

import json
import threading

import pytest

from tests.helpers import cli, web
from tests.helpers.agent import Agent
from tests.helpers.stand_in import StandIn

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture
def worker(lab):
    return lab.adopt(StandIn())


def states(proxy):
    return {worker["name"]: worker["state"] for worker in proxy.admin("/api/workers").ok().json()["workers"]}


def test_the_token_guards_all_but_the_probes_and_the_page(lab, worker):
    proxy = lab.before([worker], admin_token="sesame")
    for path in ("/metrics", "/api/status", "/api/turns", "/api/workers", "/api/cache"):
        for offered in ("", "Bearer ", "Bearer sesam", "Bearer sesame2", "Basic sesame"):
            assert proxy.admin(path, headers={"Authorization": offered}).status == 401
        proxy.admin(path, headers={"Authorization": "bearer sesame", "Host": "warmline:9464"}).ok()
    assert proxy.admin("/api/cache/purge", {"all": True}).status == 401
    for path in ("/healthz", "/readyz", "/", "/status.js"):
        proxy.admin(path, headers={"Host": "warmline:9464"}).ok()

    assert "WARMLINE_ADMIN_TOKEN" in cli.tell(proxy, "status", status=1)
    assert cli.ask(proxy, "status", WARMLINE_ADMIN_TOKEN="sesame")["state"] == "ready"
    assert cli.ask(proxy, "status", "--config", proxy.file)["state"] == "ready"
    assert "sesame" not in proxy.log


def test_check_and_the_flags_of_serve_judge_a_launch_as_the_config_does(tmp_path):
    (tmp_path / "m.gguf").write_bytes(b"GGUF")
    file = tmp_path / "launch.yaml"
    file.write_text("models: [{name: m, launch: {model: m.gguf, args: [--ctx-size, '512']}}]\n")
    assert "launch.yaml:1: models[0].launch.args: launch.args must not hold --ctx-size" in cli.run(
        "check", "--config", file, status=2
    )
    flags = ("--model", tmp_path / "m.gguf", "--data-dir", tmp_path, "--engine", tmp_path / "no-engine")
    assert "--context" in cli.run("serve", *flags, "--context", "much", status=2)
    assert "no-engine" in cli.run("serve", *flags, "--context", "32k", status=1)


def test_an_exposed_admin_address_without_a_token_is_refused(tmp_path):
    file = tmp_path / "open.yaml"
    file.write_text("models: [{name: m, workers: ['127.0.0.1:1']}]\nadmin_listen: 0.0.0.0:0\n")
    assert "open.yaml:2: admin_listen" in cli.run("check", "--config", file, status=2)
    flags = ("--worker", "127.0.0.1:1", "--admin-listen", "0.0.0.0:0", "--data-dir", tmp_path)
    assert "WARMLINE_ADMIN_TOKEN" in cli.run("serve", *flags, status=2)


def test_what_another_sites_page_would_send_is_refused(lab, worker):
    proxy, drain = lab.before([worker]), f"/api/workers/{worker.name}/drain"
    foreign = [{"Host": host} for host in ("evil.test", "127.0.0.1.evil.test:80", "localhost@evil.test")]
    foreign += [{"Origin": origin} for origin in ("http://evil.test", "null", proxy.url)]
    foreign += [{"Sec-Fetch-Site": site} for site in ("cross-site", "same-site")]
    for headers in foreign:
        for path, body in (("/api/status", None), ("/metrics", None), (drain, {})):
            assert proxy.admin(path, body, headers).status == 403, headers
    assert proxy.admin(drain, {}, {"Content-Type": "text/plain; application/json"}).status == 415
    assert proxy.admin(drain).status == 405
    assert states(proxy) == {worker.name: "up"}
    for host in ("localhost", "[::1]:1", f"127.0.0.1:{proxy.admin_port}"):
        answer = proxy.admin("/api/status", headers={"Host": host, "Origin": f"http://{host}"}).ok()
        assert "frame-ancestors 'none'" in answer.headers["Content-Security-Policy"]
    assert proxy.request("/api/status").status == 404


def test_bad_requests_name_their_cause(lab, worker):
    proxy = lab.before([worker])
    for path, body, status, cause in (
        ("/api/workers", {}, 400, "'url' is required"),
        ("/api/workers", b"[", 400, "JSON"),
        ("/api/workers", {"url": "ftp://127.0.0.1:1"}, 400, "'url' is invalid"),
        ("/api/workers", {"url": "127.0.0.1:1", "engine": "steam"}, 400, "'engine' is invalid"),
        ("/api/workers", {"url": "127.0.0.1:1", "api_key": "a\r\nb"}, 400, "printable"),
        ("/api/workers", {"url": "127.0.0.1:1", "model": "other"}, 404, "no model 'other'"),
        ("/api/workers", {"url": f"localhost:{worker.port}/v1"}, 409, "already"),
        ("/api/workers", {"url": "https://127.0.0.1:1", "ca_file": str(lab.folder / "no")}, 400, "'ca_file' is"),
        ("/api/workers/nobody/drain", {}, 404, "no worker 'nobody'"),
        ("/api/cache/purge", {}, 400, "either 'all'"),
        ("/api/cache/purge", {"all": True, "tenant": "a"}, 400, "either 'all'"),
        ("/api/cache/purge", {"model": "m", "tennant": "a"}, 400, "'tennant' is not known"),
        ("/api/cache/purge", {"model": "m", "tenant": None}, 400, "must be a string"),
        ("/api/cache/purge?tenant", {}, 400, "'tenant' needs a value"),
        ("/api/cache?older_than=5", None, 400, "'older_than' is invalid"),
        ("/api/turns?limit=-1", None, 400, "'limit' is invalid"),
    ):
        answer = proxy.admin(path, body)
        assert (answer.status, cause in answer.json()["error"]["message"]) == (status, True), answer.text
    assert "not warmline's admin address" in cli.run("status", "--admin", proxy.port, status=1)
    assert "is warmline running" in cli.run("status", WARMLINE_ADMIN=str(web.unused_port()), status=1)


def test_status_and_explain_agree_with_the_metrics_and_the_log(lab):
    proxy, agent = lab.fleet(), Agent("explained")
    agent.turn(proxy)
    agent.turn(proxy)
    agent.messages[3]["content"] = "edited"
    turn = agent.turn(proxy)
    request = turn.answer.headers["X-Request-Id"]
    assert cli.ask(proxy, "explain", request) == proxy.report(turn.answer)
    assert [seen["id"] for seen in proxy.admin("/api/turns?limit=1").json()["turns"]] == [request]
    explained = cli.tell(proxy, "explain", request)
    assert all(fact in explained for fact in (f"{turn.worker}, slot 0", "message_edited: The client", "message 3 "))
    assert "not among the recent" in cli.tell(proxy, "explain", "0" * 24, status=1)

    traffic = cli.ask(proxy, "status")["traffic"]
    saved, prompt = proxy.metric("cached_tokens_total"), proxy.metric("prompt_tokens_total")
    assert (traffic["saved_tokens"], traffic["prompt_tokens"]) == (saved, prompt)
    assert sum(point["saved_tokens"] for point in traffic["series"]) == saved > 0
    shown = cli.tell(proxy, "status")
    assert all(fact in shown for fact in (f"{100 * saved / prompt:.1f}%", turn.worker, "1 warm", "message_edited"))


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_conversation_moves_warm_from_a_draining_worker_to_a_new_one(lab, kind):
    proxy, agent, newcomer = lab.fleet(kind), Agent(kind), lab.engine(kind)
    first = agent.turn(proxy)
    assert cli.ask(proxy, "workers", "add", newcomer.url)["state"] == "up"
    assert proxy.metric("snapshots") == 0
    probed = newcomer.prefilled()
    # The turn comes before the save can have ended.
    assert proxy.admin(f"/api/workers/{first.worker}/drain", {}).status == 202
    moved = proxy.chat(agent.body()).ok()
    assert (moved.headers["X-Warmline-Cache"], moved.headers["X-Warmline-Miss"]) == ("snapshot", None)
    assert moved.headers["X-Warmline-Worker"] == f"127.0.0.1:{newcomer.port}"
    assert newcomer.prefilled() - probed < first.prefilled / 2
    agent.hear(moved.json()["choices"][0]["message"])

    assert cli.ask(proxy, "workers", "resume", first.worker)["state"] == "up"
    assert cli.ask(proxy, "workers", "remove", newcomer.url)["state"] == "removed"
    newcomer.kill()
    back = agent.turn(proxy)
    assert (back.worker, back.cache, back.is_warm) == (first.worker, "snapshot", True)

    # The same engine, which others could have used meanwhile.
    cli.tell(proxy, "workers", "remove", first.worker)
    cli.tell(proxy, "workers", "add", first.worker)
    assert agent.turn(proxy).cache == "snapshot"


def test_a_leaving_worker_finishes_its_turn_and_gets_no_more(lab):
    release = threading.Event()
    slow, other = lab.adopt(StandIn(lambda call: release.wait(60) and call.reply())), lab.adopt(StandIn())
    proxy = lab.before([slow])
    under_way = web.begin(proxy.port, "/v1/chat/completions", HELLO)
    web.until(lambda: slow.calls, "the turn to start")
    cli.tell(proxy, "workers", "add", other.url)
    assert proxy.admin(f"/api/workers/{slow.name}", method="DELETE").json()["state"] == "leaving"
    assert proxy.chat(HELLO).ok().headers["X-Warmline-Worker"] == other.name
    assert states(proxy) == {slow.name: "leaving", other.name: "up"}
    release.set()
    web.finish(under_way).ok()
    web.until(lambda: states(proxy) == {other.name: "up"}, "the removal")
    assert slow.name not in proxy.admin("/metrics").text


def test_readiness_and_health_checks_follow_membership(lab, worker):
    class Counted(dict):
        reads = 0

        def get(self, path):
            self.reads += 1
            return super().get(path)

    other = lab.adopt(StandIn())
    worker.pages, other.pages = Counted(worker.pages), Counted(other.pages)
    proxy = lab.before([worker], timeouts={"health_interval": "20ms"})
    dead = f"127.0.0.1:{web.unused_port()}"
    assert "until it passes a health check" in cli.tell(proxy, "workers", "add", dead, status=1)
    proxy.admin("/readyz").ok()
    assert cli.ask(proxy, "workers", "drain", worker.name)["state"] == "drained"
    assert (proxy.admin("/readyz").status, proxy.chat(HELLO).status) == (503, 503)

    for name in (dead, worker.name):
        cli.tell(proxy, "workers", "remove", name)
    reads = worker.pages.reads
    cli.tell(proxy, "workers", "add", other.url, WARMLINE_WORKER_KEY="hush")
    web.until(lambda: other.pages.reads > 10, "health checks")
    assert worker.pages.reads == reads
    proxy.chat(HELLO).ok()
    assert other.calls[-1].headers["Authorization"] == "Bearer hush"
    assert "hush" not in json.dumps(cli.ask(proxy, "status")) + proxy.log
