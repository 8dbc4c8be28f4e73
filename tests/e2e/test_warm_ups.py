"""A response with `generate: false` prefills, by the engine's own count."""

import pytest

from tests.helpers.agent import FRAMING, filler
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import key, tenant
from tests.helpers.recorded_engines import Recorded
from tests.helpers.sockets import Socket, fresh_tokens

NOTES = [{"role": "developer", "content": "Work in /tmp."}, {"role": "user", "content": "Hello."}]


def opening(seed):
    """As Codex sends it."""
    tool = {"type": "function", "name": "read", "description": filler(600, "tool"), "parameters": {"type": "object"}}
    return {"instructions": filler(900, seed), "tools": [tool], "client_metadata": {}}


def assert_first_turn_is_warm(proxy, prefilled, seed, headers=None):
    with Socket(proxy, headers) as socket:
        before = prefilled()
        warm_up = socket.create(generate=False, **opening(seed))
        ahead = prefilled() - before
        turn = socket.create(input=NOTES, previous_response_id=warm_up["id"], max_output_tokens=200, **opening(seed))
    assert (warm_up["output"], warm_up["usage"]["output_tokens"]) == ([], 0)
    assert ahead >= fresh_tokens(warm_up) > 800
    assert turn["usage"]["input_tokens_details"]["cached_tokens"] == warm_up["usage"]["input_tokens"]
    assert fresh_tokens(turn) < 2 * FRAMING


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_the_first_turn_extends_its_warm_up_on_either_worker(lab, kind):
    proxy = lab.fleet(kind, engines=2)
    for seed in range(3):
        assert_first_turn_is_warm(proxy, proxy.prefilled, seed)
    before = proxy.prefilled()
    with Socket(proxy) as socket:
        assert fresh_tokens(socket.create(generate=False, **opening(2))) == 0
    assert proxy.prefilled() == before


def test_a_front_has_its_host_warm_up(lab):
    hosts = [start_host(lab, kind="hybrid") for _ in range(2)]
    (front,) = start_fronts(lab, hosts)
    for seed in range(3):
        assert_first_turn_is_warm(front, lambda: sum(host.prefilled() for host in hosts), seed)


def test_a_warm_up_over_http_may_hold_the_question_and_is_charged_to_its_tenant(lab):
    proxy = lab.fleet("hybrid", tenants=[tenant("a"), tenant("poor", tokens_per_minute=600)])
    body = {"model": "m", "input": filler(1500, "document"), "max_output_tokens": 5}
    warm_up = proxy.request("/v1/responses", body | {"prompt_cache_options": {"prewarm": True}}, key("a")).ok().json()
    turn = proxy.request("/v1/responses", body | {"input": [], "previous_response_id": warm_up["id"]}, key("a"))
    assert fresh_tokens(turn.ok().json()) < FRAMING
    with Socket(proxy, key("poor")) as socket:
        socket.create(generate=False, **opening(0))
        assert socket.refusal(input="Hello.") == (429, "token_limit_exceeded")


def test_the_first_turn_finds_the_batching_worker_that_was_warmed(lab):
    workers = [lab.adopt(Recorded("vllm")) for _ in range(3)]
    proxy = lab.before(workers)
    for seed in range(4):
        with Socket(proxy) as socket:
            fields = {"instructions": filler(3000, seed)}
            warm_up = socket.create(generate=False, **fields)
            assert fresh_tokens(socket.create(input="Hello.", previous_response_id=warm_up["id"], **fields)) < 100
