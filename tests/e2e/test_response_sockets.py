"""Responses over WebSocket: the protocol, and the same guards as over HTTP."""

import contextlib
import signal
import threading

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus

from tests.e2e.sdks.python import openai_client
from tests.helpers import web
from tests.helpers.edge import CHAT, Gate, Wire, ask, code, head, key, reload, tenant
from tests.helpers.lab import Lab
from tests.helpers.sockets import Socket
from tests.helpers.stand_in import StandIn, chunk

NOT_FOUND = (400, "previous_response_not_found")
UPGRADE = ("Upgrade: websocket", "Connection: Upgrade", "Sec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==")


@pytest.fixture(scope="module")
def shared(tmp_path_factory, models):
    with contextlib.closing(Lab(tmp_path_factory.mktemp("sockets"), models)) as lab:
        worker = lab.adopt(StandIn())
        tenants = [tenant("a", cache_group="all"), tenant("slow", requests_per_minute=1, burst=1, cache_group="all")]
        config = {"tenants": tenants, "limits": {"body": "64KiB"}, "cors": {"origins": ["https://app.example"]}}
        yield lab.before([worker], **config), worker


def said(worker):
    return [message["content"].strip() for message in worker.calls[-1].body["messages"]]


def close_code(socket):
    with pytest.raises(ConnectionClosed) as closed:
        while True:
            socket.event()
    return closed.value.rcvd and closed.value.rcvd.code


def handshake_status(proxy, headers):
    with pytest.raises(InvalidStatus) as refused:
        Socket(proxy, headers)
    return refused.value.response.status_code


def test_a_socket_holds_its_latest_chain_until_a_turn_fails(shared):
    proxy, worker = shared
    with Socket(proxy, key("a")) as socket, Socket(proxy, key("a")) as other:
        first = socket.create(input="One.")
        second = socket.create(input="Two.", previous_response_id=first["id"])
        assert said(worker) == ["One.", "Fine.", "Two."]
        assert not {"type", "generate"} & set(worker.calls[-1].body)
        assert other.refusal(input="Three.", previous_response_id=second["id"]) == NOT_FOUND
        assert proxy.request(f"/v1/responses/{second['id']}", headers=key("a")).status == 404

        orphan = [{"type": "function_call_output", "call_id": "none", "output": "?"}]
        assert socket.refusal(input=orphan, previous_response_id=second["id"]) == (400, "invalid_request")
        assert socket.refusal(input="Three.", previous_response_id=second["id"]) == NOT_FOUND
        old = socket.create(input="Anew.")
        socket.create(input="Another chain.")
        assert socket.refusal(input="More.", previous_response_id=old["id"]) == NOT_FOUND


def test_a_stored_response_outlasts_the_socket_whose_chain_it_continues(shared):
    proxy, worker = shared
    with Socket(proxy, key("a")) as socket:
        first = socket.create(input="One.")
        second = socket.create(input="Two.", previous_response_id=first["id"], store=True)
    proxy.request("/v1/responses", {"input": "Three.", "previous_response_id": second["id"]}, key("a")).ok()
    assert said(worker) == ["One.", "Fine.", "Two.", "Fine.", "Three."]


def test_events_are_answered_in_order_and_each_lane_keeps_its_chain(shared):
    proxy, worker = shared
    with Socket(proxy, key("a")) as socket:
        for lane in "xy":
            socket.send(input=lane, stream_id=lane)
        answers = [socket.events() for _ in "xy"]
        assert [{event["stream_id"] for event in events} for events in answers] == [{"x"}, {"y"}]
        socket.create(input="More.", previous_response_id=answers[0][-1]["response"]["id"], stream_id="x")
        assert said(worker) == ["x", "Fine.", "More."]
        socket.link.send("no JSON")
        assert socket.event()["status"] == 400
        assert socket.refusal(type="response.steer") == (400, "invalid_request")


def test_the_sdk_reads_a_response_and_the_log_has_it(shared):
    proxy, _ = shared
    with openai_client(proxy.url, "key-of-a").responses.connect() as connection:
        connection.response.create(model="m", input="Hello.")
        done = next(event for event in connection if event.type == "response.completed").response
    assert done.output_text == "Fine.\n"
    report = proxy.report(web.Answer(200, {"X-Request-Id": done.id.removeprefix("resp_")}, ""))
    assert (report["tenant"], report["route"], report["status"]) == ("a", "responses", 200)


def test_a_handshake_needs_a_key_a_listed_origin_and_its_own_headers(shared):
    proxy, _ = shared
    assert handshake_status(proxy, {}) == 401
    assert handshake_status(proxy, key("a") | {"Origin": "https://other.example"}) == 403
    with Socket(proxy, key("a") | {"Origin": "https://app.example"}) as socket:
        socket.create(input="Hello.")
    request = head("Authorization: Bearer key-of-a", *UPGRADE, start="GET /v1/responses HTTP/1.1")
    with contextlib.closing(Wire(proxy, request)) as wire:
        assert code(wire.answer()) == (400, "invalid_upgrade")


def test_each_event_counts_against_the_limits_and_the_socket_stays_open(shared):
    proxy, _ = shared
    with Socket(proxy, key("slow")) as socket:
        socket.create(input="Hello.")
        socket.send(input="Hello.", stream_id="x")
        refusal = socket.event()
        assert (refusal["status"], refusal["stream_id"]) == (429, "x")
        assert int(refusal["headers"]["retry-after"]) > 1
    with Socket(proxy, key("a")) as socket:
        assert socket.refusal(input="x" * 200_000) == (413, "body_too_large")
        chain = socket.create(input="x" * 40_000)
        chain = socket.create(input="x" * 40_000, previous_response_id=chain["id"])
        assert socket.refusal(input="More.", previous_response_id=chain["id"]) == NOT_FOUND


def test_a_withdrawn_key_closes_its_socket(lab):
    proxy = lab.before([lab.adopt(StandIn())], tenants=[tenant("a"), tenant("b")])
    with Socket(proxy, key("a")) as socket:
        proxy.config["tenants"].pop(0)
        reload(proxy)
        assert socket.refusal(input="Hello.") == (401, "invalid_api_key")
        assert close_code(socket) == 1001


def test_a_client_that_leaves_floods_or_answers_no_ping_is_dropped(lab):
    hung_up = []

    def hold(call):
        call.open_stream()
        call.send_event(chunk({"content": "So"}))
        hung_up.append(call.wait_for_hang_up())

    proxy = lab.before([lab.adopt(StandIn(hold))], timeouts={"client_keep_alive": "1s"})
    assert handshake_status(proxy, {"Origin": "https://other.example"}) == 403
    with Socket(proxy) as patient:
        request = head("Sec-WebSocket-Version: 13", *UPGRADE, start="GET /v1/responses HTTP/1.1")
        with contextlib.closing(Wire(proxy, request.replace(b"Host: test", b"Host: other.example"))) as rebound:
            assert rebound.answer().status == 403
        with contextlib.closing(Wire(proxy, request)) as mute:
            assert mute.answer().status == 101
            assert mute.rest().startswith(b"\x89")  # a ping, and then the end
        patient.send(input="Hello.")
        assert patient.event()["type"] == "response.created"
    assert proxy.wait_for(lambda: hung_up, "the worker to be stopped") == [True]

    with Socket(proxy) as socket:
        socket.send(input="Hello.")
        socket.event()
        for _ in range(33):
            socket.send(input="Hello.")
        assert close_code(socket) == 1008


def test_a_drain_finishes_the_response_under_way_and_then_closes(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))])
    with Socket(proxy) as idle, Socket(proxy) as busy:
        busy.send(input="hold")
        proxy.wait_for(lambda: gate.held, "the request to reach its worker")
        proxy.process.send_signal(signal.SIGTERM)
        assert close_code(idle) == 1001
        assert handshake_status(proxy, {}) == 503
        gate.opened.set()
        assert busy.events()[-1]["response"]["output"][0]["content"][0]["text"] == "Before. After."
        assert close_code(busy) == 1001
    assert proxy.process.wait(60) == 0


def test_a_slow_warm_up_is_answered_early_and_the_turn_waits_for_it(lab):
    gate = Gate()
    worker = lab.adopt(StandIn(gate))
    proxy = lab.before([worker], timeouts={"stream_silence": "200ms"})
    with Socket(proxy) as socket:
        assert socket.create(input=[], generate=False)["output"] == []
        assert not worker.calls
        warm_up = socket.create(instructions="hold", generate=False)
        assert (warm_up["output"], worker.calls[0].body["max_tokens"]) == ([], 1)
        assert "warmline_warm_up" not in worker.calls[0].body
        socket.send(input="Hello.", previous_response_id=warm_up["id"])
        socket.link.ping().wait(60)
        assert len(worker.calls) == 1
        gate.opened.set()
        events = socket.events()
        assert (events[0]["sequence_number"], events[-1]["type"]) == (0, "response.completed")
        assert said(worker) == ["Hello."]


def test_a_warm_up_does_not_queue_behind_other_requests(lab):
    gate = Gate()
    worker = lab.adopt(StandIn(gate))
    proxy = lab.proxy({"models": [{"name": "m", "workers": [{"url": worker.url, "max_concurrent": 1}]}]})
    held, queued = gate.hold(proxy), web.begin(proxy.port, CHAT, ask())
    proxy.wait_for(lambda: proxy.metric("queue_depth") == 1, "a request to be queued")
    with Socket(proxy) as socket:
        assert socket.create(instructions="Be brief.", generate=False)["usage"]["input_tokens"] == 0
    assert [gate.finish(held).status, web.finish(queued).status, len(worker.calls)] == [200, 200, 2]


def test_events_that_wait_on_one_tenants_sockets_leave_memory_to_the_others(lab):
    released = threading.Event()
    worker = lab.adopt(StandIn(lambda call: ("Wait." not in str(call.body) or released.wait(60)) and call.reply()))
    proxy = lab.before([worker], tenants=[tenant("a"), tenant("b")], limits={"body": "2MiB", "buffered_bodies": "8MiB"})
    with Socket(proxy, key("a")) as socket:
        socket.send(input="Wait.")
        for _ in range(10):
            socket.send(input="x" * 900_000)
        assert socket.link.ping().wait(60)  # so all of them have been read
        proxy.request("/v1/responses", {"model": "m", "input": "y" * 900_000, "store": False}, key("b")).ok()
        released.set()
        ends = [socket.events()[-1] for _ in range(11)]
    assert [end.get("status") for end in ends] == [None] * 3 + [503] * 8


def test_an_unknown_item_with_a_text_reaches_the_model(lab):
    worker = lab.adopt(StandIn())
    with Socket(lab.before([worker])) as socket:
        socket.create(input=[{"type": "input_text", "text": "What is 2+2?"}])
    assert worker.calls[-1].body["messages"] == [{"role": "user", "content": "What is 2+2?"}]
