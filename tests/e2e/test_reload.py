"""SIGHUP."""

from tests.e2e.test_paging import PASTE, outcome, paging
from tests.helpers.edge import Gate, ask, code, key, reload, tenant
from tests.helpers.stand_in import StandIn


def test_tenants_limits_and_cors_change_while_a_stream_goes_on(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))], tenants=[tenant("a"), tenant("gone")])
    streams = [gate.hold(proxy, key(name), stream=True) for name in ("a", "gone")]
    proxy.config["tenants"] = [tenant("new"), tenant("a", max_concurrent=1)]
    proxy.config |= {"limits": {"body": 500}, "cors": {"origins": ["*"]}}
    log = reload(proxy)
    assert "limits.body" in log and "restart" not in log and "key-of" not in log
    assert [proxy.chat(ask(), key(name)).status for name in ("new", "gone", "a")] == [200, 401, 429]
    large = proxy.chat(ask("x" * 500), key("new") | {"Origin": "https://page.example"})
    assert large.status == 413 and large.headers["Access-Control-Allow-Origin"]
    for stream in streams:
        assert gate.finish(stream).text.endswith("data: [DONE]\n\n")
    proxy.chat(ask(), key("a")).ok()


def test_workers_come_and_go_while_a_stream_goes_on(lab):
    gate = Gate()
    old, new = lab.adopt(StandIn(gate)), lab.adopt(StandIn())
    proxy = lab.before([old])
    stream = gate.hold(proxy, stream=True)

    def switch_to(worker):
        proxy.config["models"][0]["workers"] = [worker.url]
        reload(proxy)

        def has_switched():
            answers = [proxy.chat(ask(f"Question {number}")).ok() for number in range(4)]
            return {answer.headers["X-Warmline-Worker"] for answer in answers} == {worker.name}

        proxy.wait_for(has_switched, "the new worker")

    switch_to(new)
    assert gate.finish(stream).text.endswith("data: [DONE]\n\n")
    switch_to(old)
    proxy.wait_for(lambda: f"{new.name} has left" in proxy.log, "the drain")
    proxy.config["models"][0]["workers"] = [{"url": old.url, "api_key": "rotated"}]
    reload(proxy)
    proxy.wait_for(lambda: proxy.chat(ask()) and old.calls[-1].headers["Authorization"] == "Bearer rotated", "the key")


def test_a_models_drift_rules_and_paging_take_effect(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker])

    def served_clock(question):
        """The clock moves on between a conversation's two turns."""
        history = [{"role": "system", "content": "Time 1"}, {"role": "user", "content": question}]
        history.append(proxy.chat(ask(messages=history)).ok().json()["choices"][0]["message"])
        history[0]["content"] = "Time 2"
        proxy.chat(ask(messages=[*history, {"role": "user", "content": "And now?"}])).ok()
        return worker.calls[-1].body["messages"][0]["content"]

    paste = ask("".join(f"Line {number} of the notes.\n" for number in range(2000)) + "What is in line 7?")
    assert served_clock("Before") == "Time 2"
    assert "X-Warmline-Paging" not in proxy.chat(paste).ok().headers
    proxy.config["models"][0] |= {
        "drift": {"volatile_system": [r"Time \d"]},
        "paging": {"enabled": True, "min_tokens": 99},
    }
    reload(proxy)
    assert served_clock("After") == "Time 1"
    assert "X-Warmline-Paging" in proxy.chat(paste).ok().headers


def test_the_limits_on_views_take_effect(lab):
    proxy = lab.before([lab.adopt(StandIn())], paging())
    proxy.config["models"][0] |= paging(max_views=1)
    reload(proxy)
    for opening in ("First.", "Second."):
        assert outcome(proxy.chat(ask(f"{opening}\n{PASTE}")).ok()) == "paged"
    assert [held["views"] for held in proxy.admin("/api/cache").json()["cache"]] == [1]


def test_what_needs_a_restart_is_named_and_the_rest_is_applied(lab):
    proxy = lab.before([lab.adopt(StandIn())])
    proxy.config |= {"threads": 7, "index": {"ttl": "1h"}, "limits": {"body": 10}}
    assert "need a restart: threads, index.ttl\n" in reload(proxy)
    assert [proxy.metric("config_reloads_total", outcome=outcome) for outcome in ("ok", "partial")] == [0, 1]
    assert code(proxy.chat(ask())) == (413, "body_too_large")


def test_a_model_with_new_resume_rules_takes_over_its_workers(lab):
    proxy = lab.fleet()
    proxy.config["models"][0]["resume"] = {"page": 16}
    assert "restart" not in reload(proxy)
    proxy.wait_for(lambda: "model m has left" in proxy.log and proxy.chat(ask()).status == 200, "the new model")


def test_a_bad_file_keeps_the_old_config(lab):
    proxy = lab.before([lab.adopt(StandIn())], tenants=[tenant("a")])
    assert f"{proxy.file}:2" in reload(proxy, "limits: {body: 10}\ntennants: []\n")
    assert [proxy.chat(ask(), headers).status for headers in (key("a"), {})] == [200, 401]
    assert proxy.metric("config_reloads_total", outcome="failed") == 1
