"""However a llama-server was started, warmline prefills no more than a client that talks to it directly."""

import pytest

from tests.helpers.agent import FRAMING, Agent, filler, is_same_state
from tests.helpers.edge import ask, key, reload, tenant
from tests.helpers.tap import Tap
from tests.models import projector
from tests.models.scripted import FINAL_ANSWER

TWO_SLOTS = ["--parallel", 2]
FLAGS = {
    "defaults": [],
    "a snapshot folder": ["--slot-save-path", "FOLDER"],
    "unified KV": [*TWO_SLOTS, "--kv-unified"],
    "unified KV, no RAM cache": [*TWO_SLOTS, "--kv-unified", "--cache-ram", 0],
    "idle slots kept": ["--no-cache-idle-slots"],
    "RAM cache": TWO_SLOTS,
    "RAM cache and snapshots": [*TWO_SLOTS, "--slot-save-path", "FOLDER"],
    "no RAM cache": [*TWO_SLOTS, "--cache-ram", 0],
    "no /slots": ["--no-slots"],
    "a projector": ["--mmproj", "PROJECTOR"],
    "a projector, two slots": [*TWO_SLOTS, "--mmproj", "PROJECTOR", "--slot-save-path", "FOLDER"],
    "a draft model": ["--model-draft", "DRAFT", "--spec-type", "draft-simple"],
    "a draft model, two slots": [*TWO_SLOTS, "--model-draft", "DRAFT", "--spec-type", "draft-simple"],
}
BOTH = [tenant("a"), tenant("b")]


class Direct:
    """An engine in the place of a proxy."""

    def __init__(self, engine):
        self.engine, self.prefilled = engine, engine.prefilled

    def chat(self, body, headers=None):
        return self.engine.request("/v1/chat/completions", body, headers)


class Waited:
    """A proxy, less what it prefills in an idle slot after a reply. That is wasted if the reply is not continued."""

    def __init__(self, proxy):
        self.proxy, self.chat = proxy, proxy.chat

    def prefilled(self):
        return self.proxy.prefilled() - self.proxy.metric("ordered_prefill_tokens_total", purpose="settle")


def started_with(lab, kind, flags, **options):
    files = {"FOLDER": lab.snapshots, "DRAFT": lab.models("attention")}
    if "PROJECTOR" in flags:
        files["PROJECTOR"] = projector.write(lab.folder / "projector.gguf", lab.models(kind))
    return lab.engine(kind, slots=None, snapshots=None, args=[files.get(flag, flag) for flag in flags], **options)


def later_turns(server, conversations):
    """What each turn but the first prefills, with the conversations taking turns. The last one is sent twice."""
    agents = [Agent(number, 500, tools=()) for number in range(conversations)]
    spent = [agent.turn(server, stream=True, **FINAL_ANSWER).prefilled for agent in agents * 2][conversations:]
    del agents[-1].messages[-2:]
    return [*spent, agents[-1].turn(server, stream=True, **FINAL_ANSWER).prefilled]


@pytest.mark.parametrize("name", FLAGS)
@pytest.mark.parametrize(("kind", "exposes_text"), [("attention", False), ("hybrid", True)])
def test_no_turn_prefills_more_than_it_does_directly(lab, kind, exposes_text, name):
    engine = started_with(lab, kind, FLAGS[name], exposes_text=exposes_text)
    direct = later_turns(Direct(engine), 3)
    engine.kill()
    proxy = lab.before([engine.start()])
    proxied = later_turns(Waited(proxy), 3)
    print(f"{name}, {kind}: {proxied} through warmline, {direct} directly")
    assert all(ours <= theirs + FRAMING for ours, theirs in zip(proxied, direct, strict=True)), (proxied, direct)
    assert "safe mode" not in proxy.log


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_with_default_flags_the_sampled_tokens_are_continued_and_the_log_names_a_better_flag(lab, reference, kind):
    proxy, agents = lab.before([started_with(lab, kind, [])]), [Agent("a"), Agent("b")]
    assert proxy.log.count("--no-cache-idle-slots") == 1
    for agent in agents:
        agent.turn(proxy)
    for restart in (False, True):
        if restart:
            proxy.restart()
        for agent in agents:
            expected = agent.sampled_state(reference(kind))
            turn = agent.turn(proxy)
            assert (turn.cache, turn.miss, turn.is_warm) == ("live", None, True)
            assert is_same_state(turn.state, expected)


def test_an_engine_with_the_recommended_flags_gets_no_warning(lab):
    proxy = lab.fleet(slots=2, tenants=BOTH)
    proxy.stop()
    assert " warning " not in proxy.log


def test_conversations_in_the_ram_cache_are_found_after_a_restart_of_the_proxy(lab):
    proxy = lab.before([started_with(lab, "attention", ["--parallel", 1])])
    agents = [Agent("a"), Agent("b")]
    for agent in agents:
        agent.turn(proxy)
    proxy.restart()
    assert [agent.turn(proxy).is_warm for agent in agents] == [True, True]


def test_no_repeated_prompt_aborts_an_engine_that_picks_its_own_slots(lab):
    proxy, text = lab.before([started_with(lab, "hybrid", [])]), filler(900, "trap")
    for _ in range(3):
        before = proxy.prefilled()
        proxy.chat(ask(text, max_tokens=1)).ok()
        assert before < 900 or proxy.prefilled() - before < FRAMING
    for _ in range(2):
        proxy.request("/v1/completions", {"prompt": text, "max_tokens": 1}).ok()
    assert proxy.engines[0].alive


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
@pytest.mark.parametrize("flags", [["--parallel", 1], [*TWO_SLOTS, "--slot-save-path", "FOLDER"], []], ids=str)
def test_no_tenant_resumes_from_another_through_the_ram_cache(lab, reference, kind, flags):
    proxy = lab.before([started_with(lab, kind, flags)], tenants=BOTH)
    system = filler(400, "known to both")

    def guess(name):
        """Tenant a's prompt goes to the RAM cache, and b then sends the same. Returns what b reused of it."""
        Agent(name, 600, system=system).turn(proxy, headers=key("a"))
        for number in range(2):
            Agent((name, number), 200).turn(proxy, headers=key("a"))
        if name == "at a fork":
            Agent("b's own", 1500, system=system).turn(proxy, headers=key("b"))
        agent = Agent(name, 600, system=system)
        expected = agent.plain_state(reference(kind))
        turn = agent.turn(proxy, headers=key("b"))
        assert is_same_state(turn.state, expected)
        assert agent.turn(proxy, headers=key("b")).is_warm
        size = turn.answer.json()["usage"]["prompt_tokens"]
        return size - turn.prefilled, size - 600

    reused, _ = guess("in a cleared slot")
    assert reused <= 1
    reused, known_to_both = guess("at a fork")
    assert reused <= known_to_both


def test_tenants_that_a_reload_adds_are_kept_out_of_the_ram_cache(lab):
    proxy = lab.before([started_with(lab, "attention", [])], timeouts={"health_interval": "50ms"})
    Agent("secret").turn(proxy)
    Agent("other").turn(proxy)
    proxy.config["tenants"] = BOTH
    reload(proxy)
    assert Agent("secret").turn(proxy, headers=key("b")).cached <= 1


def test_an_engine_that_reads_special_tokens_in_a_message_as_text_gets_no_splice(lab, reference):
    def as_text(body):
        """Other tokens for the same rendering. A request to /apply-template names no slot."""
        if "id_slot" in body:
            for message in body.get("messages", []):
                message["content"] = message["content"].replace("<|im_end|>", "<|im_end|\u200b>")
        return body

    proxy, agent = lab.before([lab.adopt(Tap(lab.engine("hybrid"), rewrite=as_text))]), Agent("plain", tools=())
    proxy.wait_for(lambda: "reads the special tokens in a message as plain text" in proxy.log, "the warning")
    agent.turn(proxy, **FINAL_ANSWER)
    expected = agent.plain_state(reference("hybrid"), **FINAL_ANSWER)
    assert is_same_state(agent.turn(proxy, **FINAL_ANSWER).state, expected)


def test_no_probe_leaves_a_state_that_a_later_conversation_starts_from(lab):
    """With 32-bit KV, the only difference that can remain is a wrong state."""
    alone, worker = (lab.engine("sliding", args=["-ctk", "f32", "-ctv", "f32"]) for _ in range(2))
    proxy = lab.before([worker])
    for agent in (Agent("first", 1000), Agent("second", 1000)):
        expected = agent.sampled_state(alone)
        assert agent.turn(proxy).state == pytest.approx(expected, abs=1e-4)
