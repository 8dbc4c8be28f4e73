"""The boards and the alerts, against a real Prometheus."""

import json
import re

import pytest
import yaml

from tests.deploy.tools import (
    ALERTS,
    BOARDS,
    alert_rules,
    declared_metrics,
    panel_queries,
    query,
    run,
    since_start,
    tool,
)
from tests.e2e.test_paging import PASTE, chat, outcome, paging
from tests.helpers import web
from tests.helpers.agent import Agent
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import ask, key, reload, tenant
from tests.helpers.lab import ROOT, Service
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import USAGE, Call, StandIn

RULE_TESTS = ROOT / "tests/deploy/alerts_test.yml"
# Healthy traffic leaves these at zero. Every other query must come out above it.
MAY_BE_ZERO = {"Workers down", "Queued", "Queue depth", "Requests in progress", "Errors and retries", "Cache failures"}
MAY_BE_ZERO |= {"Moves between hosts", "Bytes moved", "Prefills ahead"}  # tests/e2e/test_handover.py has their counts
MAY_BE_ZERO |= {"Held back"}
# Only vLLM and SGLang report these.
ENGINE_PANELS = {"KV cache in use": 0.25, "Running in engines": 3, "Waiting in engines": 5}


def start_prometheus(lab, *proxies, **tiers):
    groups = [
        {"targets": [f"127.0.0.1:{proxy.admin_port}" for proxy in members], "labels": {"tier": tier}}
        for tier, members in ({"": proxies} | tiers).items()
    ]
    job = {"job_name": "warmline", "static_configs": groups}
    config = lab.folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]}))
    prometheus = lab.adopt(Service(lab.folder, "prometheus"))
    prometheus.port, prometheus.targets = web.unused_port(), sum(len(group["targets"]) for group in groups)
    flags = [f"--config.file={config}", f"--storage.tsdb.path={lab.folder / 'tsdb'}"]
    prometheus.spawn([tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{prometheus.port}"])
    prometheus.wait_for(lambda: prometheus.request("/-/ready").status == 200, "Prometheus")
    return prometheus


def await_scrape(prometheus):
    """Returns after a scrape of each proxy that began after the call."""
    (now,) = query(prometheus, "vector(time())")
    prometheus.wait_for(
        lambda: query(prometheus, f"min(timestamp(warmline_queue_depth)) > {now} and sum(up) == {prometheus.targets}"),
        "a scrape",
    )


def drive_traffic(proxy):
    """Turns from every source, with a miss, paging, a refusal, a restart and a reload."""
    first, second = Agent("first", 50), Agent("second", 50)
    assert [agent.turn(proxy).cache for agent in (first, first, second, first)] == ["cold", "live", "cold", "snapshot"]
    first.messages[3]["content"] += " edited"
    assert first.turn(proxy, stream=True).miss == "message_edited"
    assert outcome(proxy.chat(chat(PASTE) | {"model": "other"}).ok()) == "paged"
    assert proxy.chat(b"{").status == 400
    proxy.engines[0].kill()
    proxy.engines[0].start()
    proxy.wait_for(lambda: proxy.metric("worker_restarts_total") and proxy.metric("worker_up") == 3, "the new engine")
    reload(proxy)


def eject(proxy, worker):
    worker.behave = Call.hang_up
    for number in range(20):
        proxy.chat(ask(f"Question {number}", model="other")).ok()
    assert proxy.metric("worker_ejections_total", worker=worker.name)


def test_every_panel_shows_the_traffic_that_prometheus_scraped(lab):
    engine, sound, failing = lab.engine(context=4096), lab.adopt(StandIn()), lab.adopt(StandIn())
    served = [{"name": "m", "workers": [engine.url]}, {"name": "other", "workers": [sound.url, failing.url]} | paging()]
    proxy = lab.proxy(
        {"snapshots": {"dir": lab.snapshots, "min_tokens": 128}, "models": served, "tenants": [tenant("a")]}
    )
    proxy.chat = lambda body, _=None: proxy.request("/v1/chat/completions", body, key("a"))
    proxy.engines = [engine]
    prometheus = start_prometheus(lab, proxy)
    await_scrape(prometheus)
    drive_traffic(proxy)
    eject(proxy, failing)
    await_scrape(prometheus)
    await_scrape(prometheus)  # a series that began last needs a second sample to have a rate

    def values(expression):
        return query(prometheus, re.sub(r"\$__(rate_interval|range)", "10m", expression).replace("$model", "m|other"))

    for title, expression in panel_queries():
        if title in ENGINE_PANELS:
            continue
        found = values(expression)
        assert found, f"{title} is empty: {expression}"
        assert any(found) or title in MAY_BE_ZERO, f"{title} is zero: {expression}"

    panels = dict(panel_queries())
    reused = pytest.approx(proxy.metric("cached_tokens_total") / proxy.metric("prompt_tokens_total"))
    assert values(panels["Prompt tokens reused"]) == [reused]
    assert sum(values(panels["Hit rate by source"])) == reused
    run(tool("promtool"), "check", "metrics", input=proxy.admin("/metrics").text)


def test_the_boards_count_a_turn_once_with_two_tiers(lab):
    hosts = [start_host(lab, lab.adopt(StandIn())) for _ in range(2)]
    fronts = start_fronts(lab, hosts, count=3, tenants=[tenant("a")])
    prometheus = start_prometheus(lab, front=fronts, host=hosts)
    for number in range(19):
        fronts[number % 3].chat(ask(f"Question {number}"), key("a")).ok()
    assert fronts[0].wait_for(lambda: sum(each.metric("turns_total") for each in fronts + hosts) == 38, "the counts")
    await_scrape(prometheus)

    def total(title):
        return sum(query(prometheus, since_start(next(text for name, text in panel_queries() if name == title))))

    for title in ("Turns by source", "Requests by status", "Requests by worker"):
        assert total(title) == 19 * 60, title
    assert total("Tokens by tenant") == 19 * 60 * USAGE["prompt_tokens"]
    assert total("Workers up") == 2

    apart = {"warmline_index_bytes"}  # each tier has its own
    for title, expression in panel_queries():
        for name, selector in re.findall(r"(warmline_\w+)(\{.*?\})?", expression):
            tiers = query(prometheus, f"sum by (tier) ({name}{since_start(selector)}) > 0")
            assert len(tiers) < 2 or name in apart, f"{title} adds both tiers' {name}"


def test_the_boards_show_an_engines_load_once_however_many_replicas_report_it(lab):
    engine = lab.adopt(Recorded("vllm"))
    for name, value in zip(("usage_perc", "requests_running", "requests_waiting"), ENGINE_PANELS.values(), strict=True):
        engine.pages["/metrics"] = re.sub(
            rf"({name}\{{.*\}}) 0.0", rf"\1 {value}", engine.pages["/metrics"].decode()
        ).encode()
    replicas = start_fronts(lab, [engine], count=2)
    prometheus = start_prometheus(lab, *replicas)
    prometheus.wait_for(lambda: query(prometheus, "warmline_engine_waiting_requests") == [5, 5], "both reports")
    panels = dict(panel_queries())
    for title, value in (ENGINE_PANELS | {"Workers up": 1}).items():
        assert query(prometheus, since_start(panels[title])) == [value], title


def test_boards_and_alerts_name_only_declared_metrics_and_labels():
    declared = declared_metrics()
    rules = [(name, rule["expr"]) for name, rule in alert_rules().items()]
    for title, expression in panel_queries() + rules:
        known = {"instance", "le", "tier"}
        for name, selector in re.findall(r"(warmline_\w+?)(?:_bucket)?\b(\{.*?\})?", expression):
            assert name in declared, title
            assert set(re.findall(r"(\w+)[=!]~?=?\"", selector)) <= {"tier", *declared[name][1]}, title
            known |= set(declared[name][1])
        assert set(re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", expression)))) <= known, title


@pytest.mark.parametrize("file", BOARDS, ids=lambda file: file.stem)
def test_panels_do_not_overlap_and_their_legends_name_labels_that_they_keep(file):
    taken = set()
    for panel in json.loads(file.read_text())["panels"]:
        x, y, w, h = (panel["gridPos"][key] for key in "xywh")
        cells = {(column, row) for column in range(x, x + w) for row in range(y, y + h)}
        assert x + w <= 24, panel["title"]
        assert not cells & taken, panel["title"]
        taken |= cells
        for target in panel["targets"]:
            kept = re.findall(r"\w+", " ".join(re.findall(r"by \((.*?)\)", target["expr"])))
            if target["expr"].startswith("sum("):  # which keeps no label
                kept = []
            assert set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))) == set(kept) - {"le"}


def test_every_alert_fires_in_a_unit_test():
    run(tool("promtool"), "check", "rules", ALERTS)
    run(tool("promtool"), "test", "rules", RULE_TESTS)
    checks = [check for case in yaml.safe_load(RULE_TESTS.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == set(alert_rules())
