"""The boards and the alerts, against a real Prometheus."""

import json
import re

import pytest
import yaml

from tests.deploy.tools import ALERTS, BOARDS, alert_rules, declared_metrics, panel_queries, query, run, tool
from tests.e2e.test_paging import PASTE, chat, outcome, paging
from tests.helpers import web
from tests.helpers.agent import Agent
from tests.helpers.edge import ask, key, reload, tenant
from tests.helpers.lab import ROOT, Service
from tests.helpers.stand_in import Call, StandIn

RULE_TESTS = ROOT / "tests/deploy/alerts_test.yml"
# Healthy traffic leaves these at zero. Every other query must come out above it.
MAY_BE_ZERO = {"Workers down", "Queued", "Queue depth", "Requests in progress", "Errors and retries", "Cache failures"}
MAY_BE_ZERO |= {"Moves between hosts", "Bytes moved", "Prefills ahead"}  # tests/e2e/test_handover.py has their counts


def start_prometheus(lab, proxy):
    job = {"job_name": "warmline", "static_configs": [{"targets": [f"127.0.0.1:{proxy.admin_port}"]}]}
    config = lab.folder / "prometheus.yml"
    config.write_text(json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]}))
    prometheus = lab.adopt(Service(lab.folder, "prometheus"))
    prometheus.port = web.unused_port()
    flags = [f"--config.file={config}", f"--storage.tsdb.path={lab.folder / 'tsdb'}"]
    prometheus.spawn([tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{prometheus.port}"])
    prometheus.wait_for(lambda: prometheus.request("/-/ready").status == 200, "Prometheus")
    return prometheus


def await_scrape(prometheus):
    """Returns after a scrape that began after the call."""
    (now,) = query(prometheus, "vector(time())")
    prometheus.wait_for(lambda: query(prometheus, f"timestamp(warmline_queue_depth) > {now}"), "a scrape")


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
        found = values(expression)
        assert found, f"{title} is empty: {expression}"
        assert any(found) or title in MAY_BE_ZERO, f"{title} is zero: {expression}"

    panels = dict(panel_queries())
    reused = pytest.approx(proxy.metric("cached_tokens_total") / proxy.metric("prompt_tokens_total"))
    assert values(panels["Prompt tokens reused"]) == [reused]
    assert sum(values(panels["Hit rate by source"])) == reused
    run(tool("promtool"), "check", "metrics", input=proxy.admin("/metrics").text)


def test_boards_and_alerts_name_only_declared_metrics_and_labels():
    declared = declared_metrics()
    rules = [(name, rule["expr"]) for name, rule in alert_rules().items()]
    for title, expression in panel_queries() + rules:
        known = {"instance", "le"}
        for name, selector in re.findall(r"(warmline_\w+?)(?:_bucket)?\b(\{.*?\})?", expression):
            assert name in declared, title
            assert set(re.findall(r"(\w+)[=!]~?=?\"", selector)) <= set(declared[name][1]), title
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
            assert set(re.findall(r"\{\{(\w+)\}\}", target.get("legendFormat", ""))) == set(kept) - {"le"}


def test_every_alert_fires_in_a_unit_test():
    run(tool("promtool"), "check", "rules", ALERTS)
    run(tool("promtool"), "test", "rules", RULE_TESTS)
    checks = [check for case in yaml.safe_load(RULE_TESTS.read_text())["tests"] for check in case["alert_rule_test"]]
    assert {check["alertname"] for check in checks if check.get("exp_alerts")} == set(alert_rules())
