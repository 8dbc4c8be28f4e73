"""What keeps tenants, and a client's own users, from seeing each other in an engine's cache."""

import json

import pytest

from tests.batching.suite import before, question
from tests.helpers.agent import Agent, filler
from tests.helpers.cluster import start_fronts, start_host
from tests.helpers.edge import ask, key, tenant
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import StandIn

TEXT = filler(2000, "guessed")
TOOLS = [{"type": "function", "function": {"name": "look", "description": filler(900, "tool"), "parameters": {}}}]


def shared(a, b):
    return next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))


class Caching(StandIn):
    """Takes no salt. Like many templates, it puts the tools first. `reused` has what each request really found."""

    def __init__(self):
        super().__init__(self.answer)
        self.prompts, self.reused = [], []

    def answer(self, call):
        prompt = json.dumps([call.body.get(field) for field in ("tools", "messages", "prompt")])
        self.reused.append(max((shared(prompt, old) for old in self.prompts), default=0))
        self.prompts.append(prompt)
        counts = {"prompt_tokens": len(prompt), "completion_tokens": 1, "prompt_cache_hit_tokens": self.reused[-1]}
        call.reply(counts | {"prompt_tokens_details": {"cached_tokens": self.reused[-1]}})


def cached(answer):
    usage = answer.events()[-1]["usage"] if answer.text.startswith("data:") else answer.ok().json()["usage"]
    assert usage.get("prompt_cache_hit_tokens", 0) <= usage["prompt_tokens_details"]["cached_tokens"]
    return usage["prompt_tokens_details"]["cached_tokens"]


def serve(lab, worker, through_a_front, **config):
    if through_a_front:
        return start_fronts(lab, [start_host(lab, worker, tenants=[])], **config)[0]
    return lab.before([worker], **config)


@pytest.mark.parametrize("through_a_front", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_tenants_share_nothing_on_an_engine_that_takes_no_salt(lab, stream, through_a_front):
    worker = lab.adopt(Caching())
    proxy = serve(lab, worker, through_a_front, tenants=[tenant("a"), tenant("b")])
    body = ask(TEXT, tools=TOOLS) | ({"stream": True, "stream_options": {"include_usage": True}} if stream else {})
    first, guess, again = (proxy.chat(body, key(name)).ok() for name in "aba")
    assert 900 < worker.reused[1] < 1200  # the tools, which it puts before the line
    assert (cached(first), cached(guess), guess.headers["X-Warmline-Cache"]) == (0, 0, "cold")
    assert cached(again) == worker.reused[2] > len(TEXT)
    lines = [call.body["messages"][0]["content"].removesuffix(TEXT) for call in worker.calls]
    assert lines[0] == lines[2] != lines[1] and len(lines[0]) < 24


def test_a_tenant_is_told_of_all_that_its_conversation_reused(lab):
    worker, agent = lab.adopt(Caching()), Agent("a")
    proxy = lab.before([worker], tenants=[tenant("a"), tenant("b")])
    turns = [agent.turn(proxy, headers=key("a")) for _ in range(3)]
    assert [turn.cached for turn in turns] == worker.reused and worker.reused[2] > 1000


def test_the_line_opens_every_kind_of_prompt_that_it_can(lab):
    worker = lab.adopt(Caching())
    proxy = lab.before([worker], tenants=[tenant("a"), tenant("b")])
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    for content in ("Hi.", [{"type": "text", "text": "Hi."}, image], [image]):
        proxy.chat(ask(content), key("a")).ok()
    plain, words_first, image_first = (call.body["messages"][0]["content"] for call in worker.calls)
    line = plain.removesuffix("Hi.")
    assert words_first == [{"type": "text", "text": f"{line}Hi."}, image]
    assert image_first == [{"type": "text", "text": line}, image]

    roles = ("system", "developer", "user", "assistant", "user")
    proxy.chat(ask(messages=[{"role": role, "content": "Hi."} for role in roles]), key("a")).ok()
    assert [message["content"] for message in worker.calls[-1].body["messages"]] == [plain, "Hi.", plain, "Hi.", "Hi."]

    for prompt in ("One", ["One", "Two"]):
        proxy.request("/v1/completions", {"prompt": prompt}, key("a")).ok()
    assert [call.body["prompt"] for call in worker.calls[-2:]] == [f"{line}One", [f"{line}One", f"{line}Two"]]
    for body in ({"prompt": list(range(500))}, {"prompt": TEXT, "echo": True}):
        assert [cached(proxy.request("/v1/completions", body, key(name))) for name in "ab"] == [0, 0]
        assert worker.calls[-1].body["prompt"] == body["prompt"]


@pytest.mark.parametrize("tenants", [[], [tenant("a")], [tenant(name, cache_group="all") for name in "ab"]])
def test_a_prompt_stays_as_it_is_where_there_is_nobody_to_keep_apart(lab, tenants):
    worker = lab.adopt(Caching())
    lab.before([worker], tenants=tenants).chat(ask(), key("a")).ok()
    assert worker.calls[0].body["messages"] == ask()["messages"]


@pytest.mark.parametrize("through_a_front", [False, True])
def test_the_tenants_of_a_group_share_their_line_and_their_salt(lab, through_a_front):
    tenants = [tenant("a", cache_group="c"), tenant("b", cache_group="c"), tenant("c")]
    for worker in (lab.adopt(Caching()), lab.adopt(Recorded("vllm"))):
        proxy, seen = serve(lab, worker, through_a_front, tenants=tenants), []
        for name in "abc":
            proxy.chat(ask(), key(name)).ok()
            seen.append([worker.calls[-1].body.get(field) for field in ("messages", "cache_salt")])
        assert seen[0] == seen[1] != seen[2]


@pytest.mark.parametrize("through_a_front", [False, True])
@pytest.mark.parametrize("field", ["cache_salt", "extra_key"])
def test_a_clients_salt_narrows_its_tenants_own(lab, field, through_a_front):
    for worker in (lab.adopt(Caching()), lab.adopt(Recorded("sglang"))):
        proxy, seen = serve(lab, worker, through_a_front, tenants=[tenant("a"), tenant("b")]), []
        for name, salt in (("a", "ann"), ("a", "ann"), ("a", "bob"), ("b", "ann"), ("a", None)):
            proxy.chat(ask(**{field: salt}), key(name)).ok()
            seen.append(json.dumps([worker.calls[-1].body.get(field) for field in ("messages", "cache_salt")]))
        assert seen[0] == seen[1] and len(set(seen)) == 4 and "ann" not in seen[0]


@pytest.mark.parametrize("flags", ["advised", "default"])
def test_a_clients_salt_keeps_its_users_apart_on_llama_server(lab, flags):
    engine = lab.engine(slots=2) if flags == "advised" else lab.engine(slots=None, snapshots=None)
    proxy = lab.before([engine], timeouts={"health_interval": "50ms"})

    def reuses(salt):
        return cached(proxy.chat(ask(TEXT[:600], max_tokens=2, cache_salt=salt))) > 0

    assert [reuses(salt) for salt in ("ann", "bob", None)] == [False] * 3
    proxy.restart()
    assert not reuses("eve")
    assert reuses("eve")


def test_a_reply_is_continued_only_under_its_own_salt(lab):
    proxy, agent = lab.fleet(), Agent("a")
    agent.turn(proxy, cache_salt="ann")
    for salt, sees_reasoning in (("bob", False), ("ann", True)):
        proxy.chat(agent.body(cache_salt=salt, max_tokens=1)).ok()
        assert ("Pondering" in proxy.engines[0].slots()[0]["prompt"]) == sees_reasoning


@pytest.mark.parametrize("path", ["/v1/chat/completions", "/v1/embeddings", "/tokenize"])
def test_each_tenant_has_its_own_ids_for_images(lab, path):
    worker = lab.adopt(Recorded("vllm"))
    proxy = before(lab, worker, tenants=[tenant("a"), tenant("b")])
    worker.behave = lambda call: call.reply()
    part = {"type": "image_url", "image_url": None, "uuid": "photo"}
    body, ids = json.dumps(question([part], input="x")), []
    for name, text in (("a", body), ("a", body.replace('"uuid"', '"\\u0075uid"')), ("b", body)):
        proxy.request(path, text.encode(), key(name)).ok()
        ids.append(worker.calls[-1].body["messages"][0]["content"][0]["uuid"])
    assert ids[0] == ids[1] != ids[2] and "photo" not in ids
