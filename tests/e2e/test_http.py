"""The HTTP edge: limits, timeouts, framing, awkward JSON and CORS."""

import contextlib
import json
import resource
import select
import socket
import threading
import time

import pytest

from tests.helpers import web
from tests.helpers.edge import CHAT, Gate, Wire, ask, code, framed, head, key, tenant
from tests.helpers.stand_in import StandIn, chunk


@pytest.fixture
def worker(lab):
    return lab.adopt(StandIn())


def test_input_past_a_limit_is_refused_and_input_at_it_is_served(lab, worker):
    proxy = lab.before([worker], limits={"headers": 2000, "body": 1000, "json_depth": 8, "messages": 3})

    def sized(size):
        return json.dumps(ask()).encode().ljust(size)

    def nested(depth):
        return ask(extra=json.loads("[" * (depth - 1) + "]" * (depth - 1)))

    def turns(count):
        return ask(messages=[{"role": "user", "content": "Hi"}] * count)

    for allowed in (sized(1000), nested(8), turns(3)):
        proxy.chat(allowed, {"X-Padding": "x" * 1500}).ok()
    assert code(proxy.chat(ask(), {"X-Padding": "x" * 2000})) == (431, "headers_too_large")
    assert code(proxy.chat(sized(1001))) == (413, "body_too_large")
    assert "deeper than 8" in proxy.chat(nested(9)).text
    assert proxy.chat(turns(4)).status == 400
    endless_chunks = Wire(proxy, head("Transfer-Encoding: chunked") + (b"64\r\n" + b" " * 100 + b"\r\n") * 11)
    assert endless_chunks.answer().status == 413
    endless_trailer = Wire(proxy, head("Transfer-Encoding: chunked") + b"0\r\nX: " + b"x" * 3000)
    assert endless_trailer.answer().status == 431
    assert len(worker.calls) == 3


def test_a_client_that_sends_all_of_an_oversized_body_still_reads_why_it_was_refused(lab, worker):
    proxy = lab.before([worker], limits={"body": "1KiB"})
    assert proxy.chat(ask("x" * 4_000_000)).status == 413


def test_bodies_share_a_budget_that_counts_their_parsed_size(lab):
    gate = Gate()
    proxy = lab.before([lab.adopt(StandIn(gate))], limits={"body": 100_000, "buffered_bodies": 100_000})
    held = gate.hold(proxy, user="x" * 60_000)
    for large in (ask("x" * 60_000), ask(extra=[0] * 2000)):
        refused = proxy.chat(large)
        assert code(refused) == (503, "out_of_buffers") and refused.headers["Retry-After"]
    proxy.chat(ask()).ok()
    gate.finish(held).ok()
    web.until(lambda: proxy.chat(ask("x" * 99_000)).status == 200, "the budget to be given back")


def test_connections_past_the_limit_wait_while_the_admin_listener_answers(lab, worker):
    proxy = lab.before([worker], limits={"connections": 3})
    idle = [Wire(proxy, framed(ask())) for _ in range(3)]
    assert [wire.answer().status for wire in idle] == [200] * 3
    extra = Wire(proxy, framed(ask()))
    proxy.admin("/healthz").ok()
    assert not select.select([extra.socket], [], [], 0.1)[0]
    idle[0].close()
    assert extra.answer().status == 200


@pytest.mark.parametrize(
    ("timeout", "sent"),
    [
        ("client_headers", b"POST /v1/chat/compl"),
        ("client_body", framed(ask())[:-5]),
        ("client_body", head("Transfer-Encoding: chunked") + b"5\r\n{"),
        ("client_keep_alive", framed(ask())),
    ],
    ids=["headers", "sized body", "chunked body", "keep-alive"],
)
def test_a_silent_client_is_closed(lab, worker, timeout, sent):
    timeouts = dict.fromkeys(("client_headers", "client_body", "client_keep_alive"), "1h") | {timeout: "100ms"}
    received = Wire(lab.before([worker], timeouts=timeouts), sent).rest()
    assert received.startswith(b"HTTP/1.1 200") if timeout == "client_keep_alive" else received == b""


class Flood:
    """Streams 16 MB as fast as the proxy takes it."""

    def __init__(self):
        self.ended = threading.Event()
        self.whole = False

    def __call__(self, call):
        try:
            call.open_stream()
            for _ in range(160):
                call.send_event(chunk({"content": "x" * 100_000}))
            call.end_stream()
            self.whole = True
        finally:
            self.ended.set()


def test_a_slow_reader_does_not_stall_its_worker_and_loses_nothing(lab):
    flood = Flood()
    proxy = lab.before([lab.adopt(StandIn(flood))], limits={"unsent_stream": "32MiB"})
    wire = Wire(proxy, framed(ask(stream=True), "Connection: close"), window=4096)
    assert flood.ended.wait(60) and flood.whole
    received = wire.rest()
    assert received.count(b"x" * 100_000) == 160 and received.endswith(b"[DONE]\n\n\r\n0\r\n\r\n")


def test_a_reader_that_falls_too_far_behind_is_dropped(lab):
    proxy = lab.before([lab.adopt(StandIn(Flood()))], limits={"unsent_stream": "256KiB"})
    wire = Wire(proxy, framed(ask(stream=True)), window=4096)
    web.until(lambda: proxy.metric("errors_total", code="client_gone"), "the drop")
    assert b"[DONE]" not in wire.rest()


def test_a_stalled_write_is_given_up_and_does_not_hold_up_a_drain(lab):
    flood = Flood()
    proxy = lab.before([lab.adopt(StandIn(flood))], timeouts={"client_write": "100ms"})
    wire = Wire(proxy, framed(ask(stream=True)), window=4096)
    assert flood.ended.wait(60)
    proxy.stop()
    assert b"[DONE]" not in wire.rest()


def test_a_silent_worker_is_timed_out_and_hung_up_on(lab):
    hung_up = []

    def fall_silent(call):
        if call.body.get("stream"):
            call.open_stream()
            call.send_event(chunk({"content": "So"}))
        hung_up.append(call.wait_for_hang_up())

    worker = lab.adopt(StandIn(fall_silent))
    waited = lab.before([worker], timeouts={"worker_first_token": "100ms"}).chat(ask())
    assert code(waited) == (504, "worker_timeout") and "first token" in waited.text
    cut = lab.before([worker], timeouts={"worker_gap": "100ms"}).chat(ask(stream=True))
    assert "went silent" in cut.events()[-1]["error"]["message"] and "[DONE]" not in cut.text
    web.until(lambda: hung_up == [True, True], "the worker to be told")


def test_a_worker_that_takes_no_connections_is_given_up(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker], timeouts={"worker_connect": "500ms", "health_interval": "1h"})
    worker.server.shutdown()
    worker.server.socket.listen(0)
    fills_the_backlog = Wire(worker)
    answer = proxy.chat(ask())
    assert code(answer) == (502, "worker_unreachable") and "timed out" in answer.text
    fills_the_backlog.close()


@pytest.mark.skipif(not hasattr(resource, "prlimit"), reason="it limits another process, which needs Linux")
def test_running_out_of_descriptors_is_named_and_takes_no_worker_down(lab, worker):
    proxy = lab.before([worker], timeouts={"health_interval": "20ms"})
    client = Wire(proxy, b"GET /healthz HTTP/1.1\r\nHost: x\r\n\r\n")
    client.answer().ok()
    limits = resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, (3, limits[1]))
    for connection in worker.connections:  # so that health checks must connect too
        with contextlib.suppress(OSError):
            connection.shutdown(socket.SHUT_RDWR)
    for _ in range(20):
        client.send(framed(ask()))
        answer = client.answer()
        assert code(answer) == (503, "out_of_descriptors") and "ulimit -n" in answer.text
        time.sleep(0.01)  # a check that fails leaves no sign to wait for
    resource.prlimit(proxy.process.pid, resource.RLIMIT_NOFILE, limits)
    client.close()
    proxy.chat(ask()).ok()
    assert "is down" not in proxy.log


def test_a_connection_to_a_worker_is_reused_until_it_has_been_idle_too_long(lab, worker):
    def peers(idle):
        wire = Wire(lab.before([worker], timeouts={"worker_idle": idle}))
        for _ in range(2):
            wire.send(framed(ask()))
            wire.answer().ok()
        return {call.peer for call in worker.calls[-2:]}

    assert len(peers("1h")) == 1
    closed = []
    worker.behave = lambda call: (call.reply(), closed.append(call.wait_for_hang_up()))
    lab.before([worker], timeouts={"worker_idle": "50ms"}).chat(ask()).ok()
    assert web.until(lambda: closed, "the proxy to close") == [True]


def test_a_waiting_stream_gets_headers_and_keep_alives_and_then_its_reply(lab):
    release = threading.Event()
    worker = lab.adopt(StandIn(lambda call: release.wait(60) and call.reply()))
    proxy = lab.before([worker], timeouts={"stream_silence": "30ms"})
    response = web.begin(proxy.port, CHAT, ask(stream=True)).getresponse()
    assert [response.readline() for _ in range(4)] == [b": keep-alive\n", b"\n"] * 2
    release.set()
    assert response.read().endswith(b"data: [DONE]\n\n")


def test_ambiguous_or_broken_framing_is_refused_and_ends_the_connection(lab, worker):
    proxy = lab.before([worker])
    cases = [
        head("Content-Length: 5", "Transfer-Encoding: chunked"),
        head("Transfer-Encoding: chunked", "Content-Length: 5"),
        head("Content-Length: 5", "Content-Length: 6"),
        head("Content-Length: 5, 6"),
        head("Content-Length: +5"),
        head("Content-Length: 99999999999999999999999"),
        head("Content-Length : 5"),
        head("Transfer-Encoding: gzip, chunked"),
        head("Transfer-Encoding: chunked", "Transfer-Encoding: chunked"),
        head("Transfer-Encoding: identity"),
        head("Transfer-Encoding: chunked", start=f"POST {CHAT} HTTP/1.0"),
        head("Transfer-Encoding: chunked") + b"zz\r\n",
        head("Transfer-Encoding: chunked") + b"2\r\n{}xx",
        head("X: a\nContent-Length: 5"),
        b"\x16\x03\x01\x02\x00\x01\r\n\r\n",
    ]
    for case in cases:
        wire = Wire(proxy, case + b"0\r\n\r\n" + framed(ask()))
        assert code(wire.answer()) == (400, "invalid_http"), case
        assert wire.rest() == b"", case
    assert not worker.calls


def test_the_body_of_a_refused_request_is_never_read_as_a_request(lab, worker):
    hidden = framed(ask())
    wire = Wire(lab.before([worker]), head(f"Content-Length: {len(hidden)}", start="POST /nowhere HTTP/1.1") + hidden)
    assert (wire.answer().status, wire.rest(), worker.calls) == (404, b"", [])


def test_a_chunked_body_reaches_the_worker_with_a_length_and_no_header_of_the_client(lab, worker):
    payload = json.dumps(ask("x" * 20_000)).encode()
    pieces = (payload[at : at + 777] for at in range(0, len(payload), 777))
    chunks = b"".join(b"%X;note=1\r\n%s\r\n" % (len(piece), piece) for piece in pieces)
    hops = ("Connection: X-Hop", "X-Hop: 1", "TE: trailers", "Upgrade: h2c", "Cookie: a=b", "Proxy-Authorization: x")
    request = head("transfer-encoding: Chunked", *hops) + chunks + b"0\r\nX-Trailer: 1\r\n\r\n"
    worker.behave = lambda call: call.send_json(chunk({}, "stop"), Keep_Alive="timeout=5", Set_Cookie="a=b")
    answer = Wire(lab.before([worker]), request).answer().ok()
    assert worker.calls[0].body == json.loads(payload)
    assert set(worker.calls[0].headers) == {"Host", "Content-Type", "Content-Length"}
    assert "Keep-Alive" not in answer.headers and "Set-Cookie" not in answer.headers


def test_a_client_that_expects_100_continue_is_asked_for_its_body_only_if_that_is_wanted(lab, worker):
    proxy = lab.before([worker], limits={"body": 1000})
    payload = json.dumps(ask()).encode()
    wire = Wire(proxy, head(f"Content-Length: {len(payload)}", "Expect: 100-Continue"))
    assert wire.answer().status == 100
    wire.send(payload)
    assert wire.answer().status == 200
    assert Wire(proxy, head("Content-Length: 1001", "Expect: 100-continue")).answer().status == 413


def test_pipelined_requests_are_served_in_order_however_their_bytes_arrive(lab, worker):
    long = "".join(f"{number} " for number in range(5000))
    second = framed(ask(long))
    wire = Wire(lab.before([worker]), framed(ask("first")) + b"\r\n" + second[:300])
    wire.answer().ok()
    wire.send(second[300:] + framed(ask("third")))
    assert [wire.answer().status for _ in range(2)] == [200, 200]
    assert [call.body["messages"][0]["content"] for call in worker.calls] == ["first", long, "third"]


def test_a_client_that_leaves_after_sending_more_is_still_noticed(lab):
    hung_up = []
    worker = lab.adopt(StandIn(lambda call: hung_up.append(call.wait_for_hang_up())))
    wire = Wire(lab.before([worker]), framed(ask()))
    web.until(lambda: worker.calls, "the request")
    wire.send(b"\r\n")
    wire.close()
    assert web.until(lambda: hung_up, "the worker to be told") == [True]


def test_an_http_1_0_client_gets_a_stream_without_chunks(lab, worker):
    request = framed(ask(stream=True)).replace(b"HTTP/1.1", b"HTTP/1.0")
    headers, _, body = Wire(lab.before([worker]), request).rest().partition(b"\r\n\r\n")
    assert b"chunked" not in headers and body.startswith(b"data: {") and body.endswith(b"data: [DONE]\n\n")


def test_lone_surrogates_are_repaired_the_same_way_each_time(lab, worker):
    proxy = lab.before([worker])
    for path in (CHAT, CHAT, "/v1/messages"):
        proxy.request(path, ask("cut \ud83d, whole \U0001f600, \ude00")).ok()
    assert {call.body["messages"][0]["content"] for call in worker.calls} == {"cut \ufffd, whole \U0001f600, \ufffd"}
    assert worker.calls[0].raw == worker.calls[1].raw


def test_the_proxy_and_the_worker_cannot_be_made_to_read_different_requests(lab, worker):
    proxy = lab.before([worker])
    start = json.dumps(ask())[:-1]
    for twice in ('"messages": []', '"m\\u0065ssages": []', '"x": {"a": 1, "a": 2}'):
        assert "appears twice" in proxy.chat(f"{start}, {twice}}}".encode()).json()["error"]["message"]
    assert not worker.calls
    proxy.chat(f'{start}, "id\\u005fslot": 3, "inp\\u0075t_ids": [1]}}'.encode()).ok()
    assert worker.calls[0].body == ask()


def preflight(proxy, origin):
    asked = {"Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization,x-client"}
    return proxy.request(CHAT, None, asked | {"Origin": origin}, "OPTIONS")


def test_a_listed_origin_may_read_replies_streams_and_refusals(lab, worker):
    cors = {"origins": ["HTTPS://Chat.Example:443/"], "max_age": "1m"}
    proxy = lab.before([worker], cors=cors, tenants=[tenant("a")])
    page = {"Origin": "https://chat.example"}
    allowed = preflight(proxy, page["Origin"]).ok()
    assert allowed.headers["Access-Control-Allow-Headers"] == "authorization,x-client"
    assert allowed.headers["Access-Control-Max-Age"] == "60"
    answers = [proxy.chat(ask(), page | key("a")), proxy.chat(ask(stream=True), page | key("a")), proxy.chat(b"", page)]
    assert [answer.status for answer in answers] == [200, 200, 401]
    assert {answer.headers["Access-Control-Allow-Origin"] for answer in (allowed, *answers)} == {page["Origin"]}
    assert code(preflight(proxy, "https://chat.example.test")) == (403, "origin_not_allowed")


def test_by_default_a_web_page_cannot_send_a_request_but_a_desktop_app_can(lab, worker):
    proxy = lab.before([worker])
    assert preflight(proxy, "https://any.example").status == 403
    assert proxy.chat(ask(), {"Origin": "https://any.example", "Content-Type": "text/plain"}).status == 403
    assert not worker.calls
    assert "Access-Control-Allow-Origin" not in proxy.chat(ask(), {"Origin": "app://editor"}).ok().headers
    preflight(lab.before([worker], cors={"origins": ["*"]}), "https://any.example").ok()
