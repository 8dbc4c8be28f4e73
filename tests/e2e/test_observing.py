"""What an operator sees of requests: the log, the metrics and the traces."""

import base64
import json
import re
import threading

import pytest
from google.protobuf import json_format
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from tests.deploy.tools import declared_metrics
from tests.helpers import cli, web
from tests.helpers.agent import Agent
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import CHAT, ask, key, tenant
from tests.helpers.lab import ROOT
from tests.helpers.stand_in import Call, StandIn, chunk

TRACE, PARENT = "4b" * 16, "f0" * 8
TRACEPARENT = f"00-{TRACE}-{PARENT}-01"


class Collector(StandIn):
    """Reads exports with OpenTelemetry's own definitions, which refuse an unknown field."""

    def __init__(self):
        super().__init__(lambda call: call.send_json({}))

    def spans(self, since=0):
        def as_base64(match):  # OTLP writes ids in hex, where protobuf's own JSON has base64
            return f'"{match[1]}":"{base64.b64encode(bytes.fromhex(match[2])).decode()}"'

        texts = [
            re.sub(r'"(traceId|spanId|parentSpanId)":"(\w*)"', as_base64, c.raw.decode()) for c in self.calls[since:]
        ]
        exports = [json_format.Parse(text, ExportTraceServiceRequest()) for text in texts]
        return [span for e in exports for r in e.resource_spans for scope in r.scope_spans for span in scope.spans]

    def trace(self, trace_id, count=1):
        def found():
            spans = [span for span in self.spans() if span.trace_id.hex() == trace_id]
            return sum(span.kind == Span.SPAN_KIND_SERVER for span in spans) == count and spans

        return web.until(found, "its spans")


def attributes(span):
    return {pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes}


def test_the_log_names_the_client_and_keeps_its_words_as_text(lab):
    proxy = lab.before([lab.adopt(StandIn())])
    told = {"X-Request-Id": 'job/7 "a"', "User-Agent": "agent/1 \xff" + "x" * 999, "X-Forwarded-For": "10.1.2.3"}
    for answer in (proxy.request("/v1/nothing", None, told), proxy.chat(b"{", told), proxy.chat(ask(), told)):
        line = proxy.report(answer)
        assert (line["client"], line["forwarded_for"], line["client_request_id"]) == (
            "127.0.0.1",
            "10.1.2.3",
            'job/7 "a"',
        )
        assert line["user_agent"] == "agent/1 \ufffd" + "x" * 191
    assert cli.ask(proxy, "explain", 'job/7 "a"')["id"] == answer.headers["X-Request-Id"]


def test_a_valid_traceparent_reaches_the_worker_and_the_log(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker])
    assert proxy.report(proxy.chat(ask(), {"traceparent": TRACEPARENT, "tracestate": "a=1"}))["trace_id"] == TRACE
    assert (worker.calls[-1].headers["traceparent"], worker.calls[-1].headers["tracestate"]) == (TRACEPARENT, "a=1")
    proxy.chat(ask(), {"traceparent": f"01-{TRACE}-{PARENT}-00-more"}).ok()
    assert worker.calls[-1].headers["traceparent"] == f"00-{TRACE}-{PARENT}-00"
    for bad in (TRACEPARENT.upper(), TRACEPARENT + "-x", f"00-{'0' * 32}-{PARENT}-01", "ff" + TRACEPARENT[2:], "x"):
        proxy.chat(ask(), {"traceparent": bad, "tracestate": "a=1"}).ok()
        assert (worker.calls[-1].headers["traceparent"], worker.calls[-1].headers["tracestate"]) == (None, None)


def test_a_restored_turn_has_a_span_for_each_phase(lab):
    collector = lab.adopt(Collector())
    proxy = lab.fleet(tracing={"endpoint": collector.url + "/v1/traces", "headers": {"X-Key": "a=b"}})
    first, second = Agent("first"), Agent("second")
    first.turn(proxy)
    second.turn(proxy)
    turn = first.turn(proxy, headers={"traceparent": TRACEPARENT})
    whole, *phases = collector.trace(TRACE)
    assert (whole.name, whole.parent_span_id.hex(), turn.cache) == ("chat m", PARENT, "snapshot")
    assert [span.name for span in phases] == ["queue", "restore", "prefill", "decode"]
    assert {span.parent_span_id for span in phases} == {whole.span_id}
    times = [time for span in phases for time in (span.start_time_unix_nano, span.end_time_unix_nano)]
    assert [whole.start_time_unix_nano, *times, whole.end_time_unix_nano] == sorted(
        [whole.start_time_unix_nano, *times, whole.end_time_unix_nano]
    )
    assert all(span.end_time_unix_nano > span.start_time_unix_nano for span in phases[1:])
    told, usage = attributes(whole), turn.answer.json()["usage"]
    counts = [told[f"gen_ai.usage.{name}"] for name in ("input_tokens", "cache_read.input_tokens", "output_tokens")]
    assert counts == [usage["prompt_tokens"], turn.cached, usage["completion_tokens"]]
    assert (told["gen_ai.operation.name"], told["gen_ai.request.model"]) == ("chat", "m")
    assert {(call.path, call.headers["X-Key"]) for call in collector.calls} == {("/v1/traces", "a=b")}
    assert not any(first.messages[1]["content"][:20].encode() in call.raw for call in collector.calls)


def test_a_trace_runs_through_a_front_and_its_host_to_the_engine(lab):
    collector, worker = lab.adopt(Collector()), lab.adopt(StandIn())
    tracing = {"endpoint": collector.url}
    (front,) = start_fronts(lab, [start_host(lab, worker, tracing=tracing)], tracing=tracing)
    trace_id = front.report(front.chat(ask()).ok())["trace_id"]
    servers = [span for span in collector.trace(trace_id, 2) if span.kind == Span.SPAN_KIND_SERVER]
    at_front, at_host = sorted(servers, key=lambda span: span.parent_span_id)
    assert (at_front.parent_span_id, at_host.parent_span_id) == (b"", at_front.span_id)
    assert worker.calls[-1].headers["traceparent"] == f"00-{trace_id}-{at_host.span_id.hex()}-01"


def test_only_sampled_requests_are_exported_and_a_failure_is_marked(lab):
    collector = lab.adopt(Collector())
    proxy = lab.before([lab.adopt(StandIn(Call.hang_up))], tracing={"endpoint": collector.url, "sample": 0})
    for told in ({}, {"traceparent": f"00-{'aa' * 16}-{PARENT}-00"}):
        assert proxy.chat(b"{", told).status == 400
    proxy.chat(ask(), {"traceparent": TRACEPARENT})
    proxy.stop()  # which sends what is left
    assert {span.trace_id.hex() for span in collector.spans()} == {TRACE}
    whole = collector.spans()[0]
    assert (whole.status.code, attributes(whole)["error.type"]) == (Status.STATUS_CODE_ERROR, "worker_failed")


@pytest.mark.parametrize(("status", "outcome"), [(503, "sent"), (400, "dropped")])
def test_an_export_is_repeated_only_after_a_status_that_allows_it(lab, status, outcome):
    collector = lab.adopt(Collector())
    collector.behave = lambda call: call.send_json({}, status if len(collector.calls) == 1 else 200)
    proxy = lab.before([lab.adopt(StandIn())], tracing={"endpoint": collector.url})
    proxy.chat(ask()).ok()
    proxy.wait_for(lambda: proxy.metric("traces_total", outcome=outcome) == 1, "the export to end")
    assert len(collector.calls) == (2 if outcome == "sent" else 1)
    assert f"the collector answered {status}" in proxy.log


def test_a_collector_that_hangs_holds_up_neither_requests_nor_a_stop(lab):
    collector = lab.adopt(StandIn(Call.wait_for_hang_up))
    proxy = lab.before([lab.adopt(StandIn())], tracing={"endpoint": collector.url})
    proxy.chat(ask()).ok()
    proxy.wait_for(lambda: collector.calls, "an export")
    proxy.chat(ask()).ok()
    proxy.stop()


def test_every_counter_is_there_from_the_start(lab):
    worker = lab.adopt(StandIn())
    model = {"workers": [{"url": worker.url, "kv_events": "auto"}], "paging": {"enabled": True}}
    proxy = lab.before([worker], model, tenants=[tenant("a")])
    lines = proxy.admin("/metrics").text.splitlines()
    for name, (kind, _) in declared_metrics().items():
        if kind != "gauge" and "valkey" not in name:
            values = {line.split()[-1] for line in lines if re.match(rf"{name}(_count)?[{{ ]", line)}
            assert values == {"0"}, name


def test_every_code_of_an_error_is_declared():
    sources = {
        file: file.read_text()
        for folder in ("base", "transcript", "router", "workers", "proxy")
        for file in (ROOT / folder).rglob("*.?pp")
    }
    served = "".join(text for file, text in sources.items() if file.parent.name != "admin")
    only_admin = {"worker_exists", "worker_is_launched", "model_is_not_launched", "index_failed"}
    never_counted = {"websocket_connection_limit_reached"}  # it ends a socket, and answers no request
    declared = re.search(
        r"Metric errors\{.*?code=(.*?)\}", (ROOT / "telemetry/metric_names.hpp").read_text(), re.DOTALL
    )[1]
    assert set(re.findall(r'\b(?:[45]\d\d|status),\s*"([a-z_]+)"', served)) - only_admin - never_counted == set(
        re.findall(r"\w+", declared)
    )


def test_a_stall_shows_among_the_gaps_and_a_failure_under_its_worker(lab):
    heard = threading.Event()

    def stall(call):
        call.open_stream()
        for word in "abc":
            call.send_event(chunk({"content": word}))
        heard.wait(60)
        threading.Event().wait(0.3)
        call.send_event(chunk({"content": "d"}))
        call.end_stream()

    sound, failing = lab.adopt(StandIn(stall)), lab.adopt(StandIn(lambda call: call.send_json({}, 500)))
    proxy = lab.before([sound, failing])
    connection = web.begin(proxy.port, CHAT, ask(stream=True))
    response = connection.getresponse()
    heard.set()
    assert response.read().endswith(b"[DONE]\n\n")
    proxy.wait_for(lambda: proxy.metric("request_duration_seconds_count") == 1, "its report")
    assert proxy.metric("token_gap_seconds_count") == 3 > proxy.metric("token_gap_seconds_bucket", le="0.25")
    assert 0.3 <= proxy.metric("token_gap_seconds_sum") <= proxy.metric("request_duration_seconds_sum")
    sound.behave = Call.reply
    while not failing.calls:
        proxy.chat(ask(f"Question {len(sound.calls)}")).ok()
    sound.behave = failing.behave = lambda call: call.send_json({"error": {"message": "your mistake"}}, 400)
    assert proxy.chat(ask("Bad")).status == 400
    for worker, errors in ((sound, 0), (failing, 1)):
        counts = [proxy.metric(f"worker_{name}_total", worker=worker.name) for name in ("attempts", "errors")]
        assert counts == [len(worker.calls), errors]


def test_time_saved_outlasts_a_restart(lab):
    proxy, agent = lab.fleet(), Agent("saver")
    for _ in range(3):
        agent.turn(proxy)
    saved = proxy.metric("prefill_saved_seconds_total"), proxy.metric("cached_tokens_total")
    proxy.restart()
    (model,) = cli.ask(proxy, "models", "ls")["models"]
    assert (model["saved_s"], model["saved_tokens"]) == pytest.approx(saved)
    assert proxy.metric("lifetime_saved_seconds", model="m") == pytest.approx(saved[0]) != 0
    assert proxy.metric("prefill_saved_seconds_total") == 0


def test_the_simulator_replays_the_request_log(lab):
    proxy = lab.fleet(slots=2, tenants=[tenant("a")])
    agents = [Agent(name, system="Shared words. " * 60) for name in ("one", "two", "three")]
    turns = [agent.turn(proxy, headers=key("a")) for _ in range(4) for agent in agents]
    proxy.chat(b"{")
    proxy.stop()

    def simulate(text, *flags, status=0):
        (lab.folder / "log").write_text(text, newline="")
        return cli.run(
            "simulate", "--trace", lab.folder / "log", "--json", "--policy", "warmline", *flags, status=status
        )

    log = proxy.stdout.read_text()
    result = json.loads(simulate(log))
    assert (result["requests"], result["conversations"], result["speed"]) == (12, 3, 1)
    reused = sum(turn.cached for turn in turns) / sum(turn.cached + turn.waited_for for turn in turns)
    assert result["hit_ceiling"] == pytest.approx(reused, abs=0.1)
    collected = "".join(f"warmline-1  | {line}\r\n" for line in (proxy.log + log).splitlines())
    assert json.loads(simulate("\ufeff" + collected + log[:50])) == result
    two_models = log + log.replace('"model":"m"', '"model":"other"')
    assert "--model: m, other" in simulate(two_models, status=1)
    assert json.loads(simulate(two_models, "--model", "m")) == result
