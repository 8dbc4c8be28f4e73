"""TLS towards workers and towards clients, with certificates made here."""

import http.client
import json
import shutil
import signal
import socket
import ssl
import subprocess

import pytest

from tests.helpers import cli, web
from tests.helpers.certificates import Pair, openssl
from tests.helpers.cluster import await_valkey, start_fronts, start_valkey
from tests.helpers.edge import reload
from tests.helpers.engine_stand_ins import Ds4, Vllm
from tests.helpers.lab import WARMLINE
from tests.helpers.sockets import Socket
from tests.helpers.stand_in import StandIn, chunk

HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
PATH = "/v1/chat/completions"


def front(lab, url, ca, ready=True, **config):
    return lab.before([], {"workers": [{"url": url, "ca_file": ca.certificate}]}, ready, **config)


def listening(lab, pair, worker, **config):
    return lab.before([worker], tls={"certificate": pair.certificate, "key": pair.key}, **config)


def connect(proxy, ca):
    return http.client.HTTPSConnection("127.0.0.1", proxy.port, timeout=60, context=ca.trusted())


def ask(connection, body):
    connection.request("POST", PATH, body, {"Content-Type": "application/json"})
    response = connection.getresponse()
    return web.Answer(response.status, response.headers, response.read().decode()).ok()


@pytest.mark.parametrize(("kind", "host"), [(Vllm, "127.0.0.1"), (Ds4, "localhost")])
def test_an_https_worker_is_detected_and_served(lab, pairs, kind, host):
    context, names = pairs["good"].serving(), set()
    context.sni_callback = lambda _socket, name, _context: names.add(name)
    worker = lab.adopt(kind(tls=context))
    proxy = front(lab, f"https://{host}:{worker.port}", pairs["ca"], threads=1)
    assert proxy.chat(HELLO).ok().json()["choices"][0]["message"]["content"] == "Fine.\n"
    assert proxy.chat(HELLO | {"stream": True}).ok().events()[-1]["choices"][0]["finish_reason"] == "stop"
    assert len({call.peer for call in worker.calls}) == (2 if kind.closes else 1)
    assert names == {host if host == "localhost" else None}


@pytest.mark.parametrize("impostor", ["stranger", "misnamed"])
def test_control_calls_refuse_a_certificate_that_does_not_verify(lab, pairs, impostor):
    worker = lab.adopt(Vllm(tls=pairs[impostor].serving()))
    proxy = front(lab, worker.url, pairs["ca"], ready=False)
    proxy.wait_for(lambda: "is down" in proxy.log, "a health check")
    assert "certificate" in proxy.log.partition("is down")[2]
    assert worker.gets == []


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
@pytest.mark.parametrize(("impostor", "cause"), [("stranger", "self-signed"), ("misnamed", "mismatch")])
def test_no_prompt_goes_to_a_worker_whose_certificate_changed_for_a_bad_one(lab, pairs, host, impostor, cause):
    context = pairs["good"].serving()
    worker = lab.adopt(Vllm(tls=context))
    proxy = front(lab, f"https://{host}:{worker.port}", pairs["ca"], timeouts={"health_interval": "1h"})
    pairs[impostor].serving(context)
    answer = proxy.chat(HELLO)
    assert (answer.status, worker.calls) == (502, [])
    assert cause in answer.json()["error"]["message"]


def test_without_a_ca_file_only_the_systems_roots_are_trusted(lab, pairs, monkeypatch):
    worker = lab.adopt(Vllm(tls=pairs["good"].serving()))
    proxy = lab.before([worker], ready=False)
    proxy.wait_for(lambda: "is down" in proxy.log, "a health check")
    monkeypatch.setenv("SSL_CERT_FILE", str(pairs["ca"].certificate))
    lab.before([worker]).chat(HELLO).ok()


def test_a_stream_that_is_cut_short_under_tls_is_an_error(lab, pairs):
    def cut(call):
        call.open_stream()
        call.send_event(chunk({"content": "Half"}))
        call.hang_up()

    worker = lab.adopt(StandIn(cut, tls=pairs["good"].serving()))
    events = front(lab, worker.url, pairs["ca"]).chat(HELLO | {"stream": True}).events()
    assert events[0]["choices"][0]["delta"]["content"] == "Half"
    assert "error" in events[-1]


def test_megabytes_cross_tls_on_both_sides_of_one_connection(lab, pairs):
    def echo(call):
        call.reply(content=call.body["messages"][0]["content"])

    worker, good = lab.adopt(StandIn(echo, tls=pairs["good"].serving())), pairs["good"]
    proxy = front(lab, worker.url, pairs["ca"], tls={"certificate": good.certificate, "key": good.key})
    assert "listening on https://" in proxy.log
    connection, text = connect(proxy, pairs["ca"]), "".join(f"{n} " for n in range(900_000))
    body = {"model": "m", "messages": [{"role": "user", "content": text}]}
    assert ask(connection, json.dumps(body)).json()["choices"][0]["message"]["content"] == text
    first = connection.sock
    chunked = iter([json.dumps(body | {"stream": True}).encode()])
    assert ask(connection, chunked).events()[0]["choices"][0]["delta"]["content"] == text
    assert connection.sock is first


def test_the_end_of_a_connection_is_announced_with_an_alert(lab, pairs):
    proxy = listening(lab, pairs["good"], lab.adopt(StandIn()))
    plain, trust = socket.create_connection(("127.0.0.1", proxy.port), timeout=30), pairs["ca"].trusted()
    trust.options &= ~ssl.OP_IGNORE_UNEXPECTED_EOF
    with trust.wrap_socket(plain, server_hostname="127.0.0.1", suppress_ragged_eofs=False) as client:
        client.sendall(b"GET /v1/models HTTP/1.1\r\nHost: 127.0.0.1\r\nConnection: close\r\n\r\n")
        assert b"".join(iter(lambda: client.recv(4096), b"")).startswith(b"HTTP/1.1 200")


def test_a_tls_client_that_leaves_stops_its_worker(lab, pairs):
    hung_up = []

    def stall(call):
        call.open_stream()
        call.send_event(chunk({"content": "So"}))
        hung_up.append(call.wait_for_hang_up())

    proxy = listening(lab, pairs["good"], lab.adopt(StandIn(stall)))
    connection = connect(proxy, pairs["ca"])
    connection.request("POST", PATH, json.dumps(HELLO | {"stream": True}))
    with connection.getresponse() as response:
        assert b"So" in response.readline()
    connection.close()
    assert proxy.wait_for(lambda: hung_up, "the worker to be stopped") == [True]


def test_a_stalled_handshake_ends_at_the_header_timeout_and_plain_http_is_told_why(lab, pairs):
    proxy = listening(lab, pairs["good"], lab.adopt(StandIn()), timeouts={"client_headers": "500ms"})
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=30) as stalled:
        stalled.sendall(b"\x16\x03\x01\x02\x00")  # the start of a ClientHello
        answer = proxy.chat(HELLO)
        assert (answer.status, answer.json()["error"]["code"]) == (400, "https_required")
        assert stalled.recv(1) == b""
    assert ask(connect(proxy, pairs["ca"]), json.dumps(HELLO)).json()["choices"]


def test_sighup_takes_a_renewed_certificate_and_keeps_the_old_one_if_that_is_bad(lab, pairs):
    live = Pair(lab.folder / "live.pem", lab.folder / "live.key")
    shutil.copy(pairs["good"].certificate, live.certificate)
    shutil.copy(pairs["good"].key, live.key)
    proxy = listening(lab, live, lab.adopt(StandIn()))

    shutil.copy(pairs["stranger"].certificate, live.certificate)
    proxy.process.send_signal(signal.SIGHUP)
    proxy.wait_for(lambda: "the old TLS certificate stays" in proxy.log, "the refusal")
    earlier = connect(proxy, pairs["ca"])
    ask(earlier, json.dumps(HELLO))

    shutil.copy(pairs["stranger"].key, live.key)
    proxy.process.send_signal(signal.SIGHUP)
    proxy.wait_for(lambda: "read the TLS certificate again" in proxy.log, "the renewal")
    for connection in (earlier, connect(proxy, pairs["stranger"])):
        assert ask(connection, json.dumps(HELLO)).json()["choices"]


def test_check_names_the_file_and_what_is_wrong_with_it(lab, pairs):
    good, locked, rsa = pairs["good"], lab.folder / "locked.key", lab.folder / "rsa.key"
    openssl("pkey", "-in", good.key, "-aes256", "-passout", "pass:word", "-out", locked)
    openssl("genpkey", "-algorithm", "RSA", "-out", rsa)
    for certificate, key, ca_file, cause in [
        (lab.folder / "none.pem", good.key, None, "none.pem: No such file"),
        (good.key, good.key, None, "good.key: it holds no usable PEM certificate"),
        (good.certificate, good.certificate, None, "good.pem: it holds no usable PEM private key"),
        (good.certificate, pairs["stranger"].key, None, "stranger.key: it does not belong to the certificate"),
        (good.certificate, rsa, None, "rsa.key: it does not belong to the certificate"),
        (good.certificate, locked, None, "locked.key: it has a passphrase"),
        (good.certificate, good.key, good.key, f"CA file {good.key}: it holds no usable PEM certificate"),
    ]:
        models = [{"name": "m", "workers": [{"url": "https://127.0.0.1:1", "ca_file": ca_file}]}]
        file = lab.folder / "checked.yaml"
        file.write_text(json.dumps({"tls": {"certificate": certificate, "key": key}, "models": models}, default=str))
        result = subprocess.run([WARMLINE, "check", "--config", file], capture_output=True, text=True, timeout=60)
        assert (result.returncode, cause in result.stderr) == (2, True), result.stderr


def test_check_and_reload_name_a_missing_ca_file_wherever_it_stands(lab):
    worker, secure = lab.adopt(StandIn()), {"url": "https://127.0.0.1:1", "ca_file": "none.pem"}
    proxy = lab.before([worker])
    for settings in (
        {"workers": [secure]},
        {"paging": {"reranker": secure}},
        {"discovery": [{"file": "workers.txt", "ca_file": "none.pem"}]},
    ):
        proxy.config["models"] = [{"name": "m", "workers": [worker.url]} | settings]
        assert "none.pem: No such file" in reload(proxy)
        assert "none.pem: No such file" in cli.run("check", "--config", proxy.file, status=2)


def test_replicas_share_a_long_response_through_valkey_over_tls_and_find_it_again_after_a_restart(lab, pairs):
    valkey, worker = start_valkey(lab, tls=pairs["good"], password="hunter2"), lab.adopt(StandIn())
    cluster = {"valkey": valkey.url.replace("//", "//:hunter2@"), "ca_file": pairs["ca"].certificate}
    first, second = fronts = start_fronts(lab, [worker], 2, valkey, cluster=cluster)
    for _ in range(2):
        await_valkey(fronts, 1)
        stored = first.request("/v1/responses", {"input": "word " * 400_000}).ok().json()
        second.request("/v1/responses", {"input": "More", "previous_response_id": stored["id"]}).ok()
        assert worker.calls[-1].raw.count(b"word ") == 400_000
        valkey.kill()
        await_valkey(fronts, 0)
        valkey.start()


@pytest.mark.parametrize(("name", "cause"), [("misnamed", "mismatch"), ("stranger", "self-signed")])
def test_valkey_gets_nothing_unless_its_certificate_holds(lab, pairs, name, cause):
    valkey = start_valkey(lab, tls=pairs[name])
    (front,) = start_fronts(lab, [lab.adopt(StandIn())], 1, valkey, cluster={"ca_file": pairs["ca"].certificate})
    front.wait_for(lambda: cause in front.log, "the cause")
    front.chat(HELLO).ok()
    assert (front.metric("valkey_up"), valkey.info("keyspace")) == (0, {})


def test_a_web_socket_speaks_tls_too(lab, pairs):
    worker = lab.adopt(StandIn(lambda call: call.reply(content=call.body["messages"][0]["content"])))
    proxy, text = listening(lab, pairs["good"], worker), "".join(f"{n} " for n in range(50_000))
    with Socket(proxy, scheme="wss", ssl=pairs["ca"].trusted()) as client:
        assert client.create(input=text)["output"][0]["content"][0]["text"] == text
    assert client.link.close_code == 1000
