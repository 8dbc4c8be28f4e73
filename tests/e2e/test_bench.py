"""`warmline bench`, against real engines and against servers that misbehave."""

import contextlib
import json
import os
import pty
import subprocess

import pytest

from tests.helpers import cli, web
from tests.helpers.lab import WARMLINE
from tests.helpers.stand_in import StandIn, chunk

SIZES = ["--think", "0s", "--system-size", 400, "--message-size", 60]
SMALL = ["--conversations", 3, "--turns", 4, *SIZES]


def bench(server, *flags, **options):
    return cli.run("bench", "--url", server.url, *SMALL, *flags, **options)


def measure(server, *flags, **options):
    return json.loads(bench(server, "--json", *flags, **options))


def test_its_counts_are_those_of_the_engine(lab):
    engine = lab.engine("hybrid")
    result = measure(engine)
    last = result["shared_request"]
    assert result["answered"] == 12
    assert result["prefilled_tokens"] + last["prompt_tokens"] - last["cached_tokens"] == engine.prefilled()
    assert result["prefilled_tokens"] > result["new_tokens"]


def test_warmline_recognizes_all_of_its_drift(lab):
    proxy = lab.fleet("hybrid", slots=2)
    result = measure(proxy, "--concurrency", 2, "--seed", 3)
    turns = {(turn["conversation"], turn["turn"]): turn for turn in result["turns"]}
    for (conversation, number), turn in turns.items():
        if before := turns.get((conversation, number - 1)):
            assert turn["cached_tokens"] >= before["prompt_tokens"] + before["completion_tokens"] - 1
    assert proxy.metric("cache_misses_total") == 0


def test_a_second_run_finds_nothing_of_the_first_unless_it_takes_its_id(lab):
    engine = lab.engine("attention")

    def one_turn(*flags):
        return json.loads(cli.run("bench", "--url", engine.url, "--json", "--conversations", 1, "--turns", 1, *flags))

    first = one_turn(*SIZES)
    assert one_turn(*SIZES, "--run-id", first["run_id"])["turns"][0]["cached_tokens"] > 400
    assert one_turn(*SIZES)["turns"][0]["cached_tokens"] < 32


def test_the_key_the_model_and_the_conversation_header_reach_the_server(lab):
    server = lab.adopt(StandIn())
    bench(server, "--conversation-header", "X-Talk", "--run-id", "r", "--no-tools", WARMLINE_API_KEY="sesame")
    assert {(call.headers["Authorization"], call.body["model"]) for call in server.calls} == {("Bearer sesame", "m")}
    assert sorted(call.headers["X-Talk"] for call in server.calls[:-1]) == sorted(["r-1", "r-2", "r-3"] * 4)
    assert not any("tools" in call.body for call in server.calls)


def test_the_midway_command_runs_between_the_halves(lab, tmp_path):
    flag, seen = tmp_path / "flag", []
    server = lab.adopt(StandIn(lambda call: (seen.append(flag.exists()), call.reply())))
    assert measure(server, "--midway", f"touch {flag}")["midway_s"] is not None
    assert seen == [False] * 6 + [True] * 7
    assert "the --midway command failed" in bench(server, "--midway", "false", status=1)


def test_missing_usage_is_unknown(lab):
    server = lab.adopt(StandIn(lambda call: call.reply(usage=None)))
    assert measure(server)["prefilled_tokens"] is None
    assert "Prefilled    unknown" in bench(server)


def test_a_failed_turn_ends_only_its_conversation(lab):
    def behave(call):
        fails = call.headers["X-Talk"] == "r-2" and len(call.body["messages"]) > 2
        call.send_json({"error": {"message": "too long\x1b[2J"}}, 400) if fails else call.reply()

    said = bench(lab.adopt(StandIn(behave)), "--conversation-header", "X-Talk", "--run-id", "r", status=1)
    assert "9 of 12 answered" in said
    assert "HTTP 400: too long\\u001b" in said


def streaming(*events):
    def behave(call):
        call.open_stream()
        for event in events:
            call.send_event(event)
        call.wfile.write(b"0\r\n\r\n")

    return behave


@pytest.mark.parametrize(
    ("behave", "cause"),
    [
        (lambda call: call.send_json({"error": {"message": "no"}}, 401), "HTTP 401: no (give the key with --api-key"),
        (lambda call: call.send_json(b"<html>"), "not a stream"),
        (streaming(chunk({"content": "Fi"})), "ended before the reply did"),
        (streaming(chunk({"content": "Fi"}), {"error": {"message": "out of memory"}}), "out of memory"),
        (lambda call: call.hang_up(), "no answer to POST"),
    ],
)
def test_a_server_that_answers_no_turn_gets_a_cause_and_no_figures(lab, behave, cause):
    said = bench(lab.adopt(StandIn(behave)), status=1)
    assert cause in said
    assert "First token" not in said


def test_a_dead_address_and_a_missing_model_list_are_named(lab):
    url = f"http://127.0.0.1:{web.unused_port()}"
    assert f"no answer to GET {url}" in cli.run("bench", "--url", url, status=1)
    server = lab.adopt(StandIn())
    server.pages.clear()
    assert "--model" in bench(server, status=1)


@pytest.mark.parametrize(
    "flags",
    ["--turns 0", "--think soon", "--system-size 1GB", "--conversation-header a:b", "--midway true --turns 1"],
)
def test_a_bad_flag_is_named(flags):
    assert flags.split()[0] in cli.run("bench", "--url", f"127.0.0.1:{web.unused_port()}", *flags.split(), status=2)


def test_only_a_terminal_gets_a_progress_bar(lab):
    server = lab.adopt(StandIn())
    assert "/12 turns" not in bench(server)
    screen, terminal = pty.openpty()
    subprocess.run([WARMLINE, "bench", "--url", server.url, *map(str, SMALL)], stderr=terminal, check=True, timeout=60)
    os.close(terminal)
    shown = b""
    with contextlib.suppress(OSError):  # how Linux ends a terminal's output
        while more := os.read(screen, 4096):
            shown += more
    os.close(screen)
    assert b"#] 12/12 turns" in shown
