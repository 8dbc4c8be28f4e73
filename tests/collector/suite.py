"""Spans as the OpenTelemetry Collector's own receiver understands them. scripts/test-collector.sh runs this."""

import os

from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status, TracesData

from tests.e2e.test_observing import PARENT, TRACE, TRACEPARENT, attributes
from tests.helpers import web
from tests.helpers.agent import Agent
from tests.helpers.edge import ask
from tests.helpers.lab import Service
from tests.helpers.stand_in import Call, StandIn


class Receiver(Service):
    def __init__(self, folder):
        super().__init__(folder, "receiver")
        self.url = f"127.0.0.1:{web.unused_port()}"
        self.spawn([os.environ["OTLP_RECEIVER"], self.url])
        self.wait_for(lambda: "ready" in self.log, "the receiver")

    def resources(self):
        lines = self.stdout.read_text().split("\n")[:-1]
        return [each for line in lines for each in TracesData.FromString(bytes.fromhex(line)).resource_spans]

    def spans(self):
        return [span for resource in self.resources() for scope in resource.scope_spans for span in scope.spans]

    def trace(self):
        return self.wait_for(lambda: [span for span in self.spans() if span.trace_id.hex() == TRACE], "the trace")


def test_a_restored_turn_arrives_whole_and_a_refused_export_is_sent_again(lab):
    receiver = lab.adopt(Receiver(lab.folder))
    proxy = lab.fleet(tracing={"endpoint": receiver.url})
    first, second = Agent("first"), Agent("second")
    first.turn(proxy)
    second.turn(proxy)
    turn = first.turn(proxy, headers={"traceparent": TRACEPARENT})
    whole, *phases = receiver.trace()
    assert (whole.name, whole.kind, whole.parent_span_id.hex()) == ("chat m", Span.SPAN_KIND_SERVER, PARENT)
    assert [(span.name, span.parent_span_id) for span in phases] == [
        (name, whole.span_id) for name in ("queue", "restore", "prefill", "decode")
    ]
    lasted_ms = (whole.end_time_unix_nano - whole.start_time_unix_nano) / 1e6
    assert 0 < proxy.report(turn.answer)["total_ms"] <= lasted_ms + 1
    told, body = attributes(whole), turn.answer.json()
    assert told["gen_ai.usage.input_tokens"] == body["usage"]["prompt_tokens"]
    assert told["gen_ai.usage.cache_read.input_tokens"] == turn.cached > 0
    assert told["gen_ai.response.finish_reasons"].values[0].string_value == body["choices"][0]["finish_reason"]
    assert {attributes(each.resource)["service.name"] for each in receiver.resources()} == {"warmline"}
    assert sum(span.kind == Span.SPAN_KIND_SERVER for span in receiver.spans()) == 3
    assert "the collector answered 503" in proxy.log and proxy.metric("traces_total", outcome="dropped") == 0


def test_a_failure_is_marked_and_a_clients_odd_bytes_spoil_no_export(lab):
    receiver = lab.adopt(Receiver(lab.folder))
    proxy = lab.before([lab.adopt(StandIn(Call.hang_up))], tracing={"endpoint": receiver.url})
    proxy.chat(ask(), {"traceparent": TRACEPARENT, "User-Agent": 'a"\\\xff'})
    whole = receiver.trace()[0]
    assert (whole.status.code, attributes(whole)["error.type"]) == (Status.STATUS_CODE_ERROR, "worker_failed")
    assert attributes(whole)["user_agent.original"] == 'a"\\\ufffd'
