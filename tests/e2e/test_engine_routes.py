"""Clients that are made for llama-server or vLLM find their routes and fields."""

import pytest

from tests.helpers.agent import filler
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import ask, key, tenant
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import StandIn
from tests.helpers.tap import Tap
from tests.models import encoder
from tests.models.scripted import FINAL_ANSWER

HI = [{"role": "user", "content": "Good morning."}]
RAW = {"prompt": "a\n", "n_predict": 3, "temperature": 0}


def both(proxy, path, body):
    return [side.request(path, body).ok() for side in (proxy.engines[0], proxy)]


def test_the_engines_own_routes_answer_as_it_does(lab):
    proxy = lab.fleet(slots=2)
    for path in ("/completion", "/completions"):
        alone, through = (answer.json() for answer in both(proxy, path, RAW))
        assert (through["content"], through.keys(), through["model"]) == (alone["content"], alone.keys(), "m")
        alone, through = both(proxy, path, RAW | {"stream": True})
        assert [(event["content"], event["stop"]) for event in through.events()] == [
            (event["content"], event["stop"]) for event in alone.events()
        ]
        assert "[DONE]" not in through.text
    alone, through = (answer.json() for answer in both(proxy, "/completion", RAW | {"prompt": ["a\n", "b\n"]}))
    assert [(one["content"], one["model"]) for one in through] == [(one["content"], "m") for one in alone]

    alone, through = (answer.json() for answer in both(proxy, "/apply-template", {"messages": HI}))
    assert through == alone
    count = proxy.request("/v1/chat/completions/input_tokens", {"messages": HI}).ok().json()
    assert count == {
        "object": "response.input_tokens",
        "input_tokens": proxy.chat(ask() | {"messages": HI}).json()["usage"]["prompt_tokens"],
    }
    events = proxy.request("/completion", RAW | {"stream": True, "return_progress": True}).ok().events()
    assert events[0]["prompt_progress"]["total"] > 0
    for prompt in ("a\n", ["a\n", "b\n"]):
        alone, through = both(
            proxy, "/completion", RAW | {"prompt": prompt, "stream": True, "response_fields": ["content"]}
        )
        assert [event.keys() for event in through.events()][-1] == {"content"}
        assert len(through.events()) == len([event for event in alone.events() if event])


def test_embeddings_and_rerank_have_all_their_names(lab):
    embedder = lab.before([lab.engine(encoder.write(lab.folder / "e.gguf"), context=512, args=["--embeddings"])])
    for path in ("/embedding", "/embeddings"):
        alone, through = both(embedder, path, {"content": "one two"})
        assert through.json() == alone.json()
    file = encoder.write(lab.folder / "r.gguf", reranks=True)
    reranker = lab.before([lab.engine(file, context=512, args=["--reranking"])])
    body = {"query": "one", "documents": ["two", "three"]}
    expected = reranker.engines[0].request("/rerank", body).ok().json()["results"]
    for path in ("/rerank", "/reranking", "/v1/rerank", "/v1/reranking", "/v2/rerank"):
        assert reranker.request(path, body).ok().json()["results"] == expected


def test_vllms_scoring_routes_pass_through_and_control_routes_do_not(lab):
    worker = lab.adopt(StandIn(lambda call: call.send_json({"data": [call.path], "model": "theirs"})))
    proxy = lab.before([worker])
    for path, served in {"/score": "/v1/score", "/v1/score": "", "/pooling": "", "/classify": ""}.items():
        answer = proxy.request(path, {"model": "m", "input": "a", "priority": -9}).ok()
        assert answer.json() == {"data": [served or path], "model": "m"}
        assert worker.calls[-1].body == {"model": "m", "input": "a"}
    calls = len(worker.calls)
    for path in ("/props", "/slots/0?action=erase", "/lora-adapters", "/models/load", "/reset_prefix_cache", "/sleep"):
        assert proxy.request(path, {}).status == 404
    assert (proxy.request("/slots").status, len(worker.calls)) == (404, calls)


def test_props_tell_the_context_and_nothing_private(lab):
    engine = lab.engine(slots=2, context=1024)
    proxy = lab.before([engine], tenants=[tenant("a")])
    assert proxy.request("/props").status == 401
    own, shown = engine.request("/props").json(), proxy.request("/props", headers=key("a")).ok()
    assert shown.json()["default_generation_settings"]["n_ctx"] == 1024
    assert (shown.json()["chat_template"], shown.json()["model_alias"]) == (own["chat_template"], "m")
    assert all(
        secret not in shown.text for secret in (engine.model.name, str(engine.model.parent), own["media_marker"])
    )
    meta = proxy.request("/v1/models", headers=key("a")).json()["data"][0]["meta"]
    assert (meta["n_ctx"], meta["n_vocab"]) == (1024, engine.request("/v1/models").json()["data"][0]["meta"]["n_vocab"])


def test_props_are_of_the_model_that_is_named(lab):
    workers = {name: lab.adopt(StandIn()) for name in "ab"}
    for size, worker in enumerate(workers.values(), 1):
        worker.pages["/v1/models"]["data"][0]["max_model_len"] = size * 1000
    proxy = lab.proxy(
        {"models": [{"name": name, "workers": [{"url": w.url, "model": "m"}]} for name, w in workers.items()]}
    )
    assert proxy.request("/props?model=b").ok().json()["default_generation_settings"] == {"n_ctx": 2000}
    assert (proxy.request("/props").status, proxy.request("/props?model=c").status) == (400, 404)


@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_names_the_model_that_was_asked_for(lab, stream):
    proxy = lab.fleet(model={"aliases": ['the "best"']})
    for name, expected in (("m", "m"), ('the "best"', 'the "best"'), (None, "m")):
        for path, body in (("/v1/chat/completions", {"messages": HI}), ("/v1/completions", RAW)):
            answer = proxy.request(path, body | {"stream": stream} | ({"model": name} if name else {})).ok()
            assert {one["model"] for one in (answer.events() if stream else [answer.json()])} == {expected}


def test_a_huge_mixed_prompt_is_refused_before_it_is_tokenized_whole(lab):
    tap = lab.adopt(Tap(lab.engine(context=256)))
    answer = lab.before([tap]).request("/completion", {"prompt": [5, "word " * 400_000]})
    assert answer.json()["error"]["code"] == "context_length_exceeded"
    assert max(len(call.raw) for call in tap.calls) < 200_000


def test_an_error_keeps_the_engines_type(lab):
    proxy = lab.before([lab.engine(context=256)])
    for path, body in (("/completion", {"prompt": filler(300, "long")}), ("/v1/embeddings", {"input": "a"})):
        alone, through = (side.request(path, body).json()["error"] for side in (proxy.engines[0], proxy))
        assert alone.keys() <= through.keys()
        assert all(through[name] == alone[name] for name in alone.keys() - {"code", "message"})


@pytest.mark.parametrize("has_front", [False, True])
def test_messages_names_the_stop_sequence(lab, has_front):
    host = start_host(lab) if has_front else lab.fleet()
    proxy = start_fronts(lab, [host])[0] if has_front else host
    body = {"model": "m", "messages": HI, "max_tokens": 200, "temperature": 0} | FINAL_ANSWER
    for stops, met in ((["never", "item7"], "item7"), ([", item3, it"], ", item3, it"), (["item3, x"], None)):
        alone = host.engines[0].request("/v1/chat/completions", body | {"stop": stops}).ok().json()
        whole = proxy.request("/v1/messages", body | {"stop_sequences": stops}).ok().json()
        assert (whole["stop_reason"], whole["stop_sequence"]) == ("stop_sequence" if met else "end_turn", met)
        assert whole["content"][-1]["text"] == alone["choices"][0]["message"]["content"]
        assert whole["usage"]["output_tokens"] == alone["usage"]["completion_tokens"]
        events = proxy.request("/v1/messages", body | {"stop_sequences": stops, "stream": True}).ok().events()
        assert events[-2]["delta"]["stop_sequence"] == met
        assert "".join(event.get("delta", {}).get("text", "") for event in events) == whole["content"][-1]["text"]


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_what_the_engine_wrote_past_a_stop_sequence_is_in_no_later_prompt(lab, kind):
    proxy, history = lab.fleet(kind), [{"role": "user", "content": filler(900, "stopped")}]
    body = {"model": "m", "max_tokens": 200, "temperature": 0, "stop_sequences": ["item7"]} | FINAL_ANSWER
    reply = proxy.request("/v1/messages", body | {"messages": history}).ok().json()
    history += [{"role": "assistant", "content": reply["content"]}, *HI]
    again = proxy.request("/v1/messages", body | {"messages": history}).ok().json()
    assert again["usage"]["cache_read_input_tokens"] > 850
    proxy.settle()
    assert "item8" not in proxy.engines[0].slots()[0]["prompt"]


@pytest.mark.parametrize("has_parser", [True, False])
def test_vllm_gets_a_thinking_budget_unless_it_refuses_that(lab, has_parser):
    worker = lab.adopt(Recorded("vllm"))
    usual = worker.behave

    def behave(call):
        if has_parser or "thinking_token_budget" not in call.body:
            return usual(call)
        message = "thinking_token_budget is set but reasoning_config is not configured."
        return call.send_json({"error": {"message": message, "type": "BadRequestError", "code": 400}}, 400)

    worker.behave = behave
    proxy = lab.before([worker])
    calls = len(worker.calls)
    for _ in range(2):
        proxy.request("/v1/messages", ask(max_tokens=9, thinking={"type": "enabled", "budget_tokens": 1024})).ok()
    sent = [call.body.get("thinking_token_budget") for call in worker.calls[calls:] if "chat" in call.path]
    assert sent == ([1024, 1024] if has_parser else [1024, None, None])
