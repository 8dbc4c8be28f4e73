"""Chats with images, on an engine with a real projector."""

import pytest

from tests.helpers.agent import FRAMING, Agent, filler, is_same_state
from tests.models import projector
from tests.models.scripted import FINAL_ANSWER

CHECKPOINT = 516


def seeing(lab, kind, seed=1, **options):
    file = projector.write(lab.folder / f"projector-{seed}.gguf", lab.models(kind), seed)
    return lab.engine(kind, args=["--mmproj", file], **options)


def require_snapshots(engine):
    if engine.request("/slots/0?action=erase", {}).status == 501:
        pytest.skip("this build saves no slot while it has a projector")


def attach(message, *seeds):
    message["content"] = [{"type": "text", "text": message["content"]}, *map(projector.image, seeds)]


def talk(agent, proxy, **fields):
    return agent.turn(proxy, **FINAL_ANSWER | fields)


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_images_cost_only_their_own_tokens_and_the_sampled_text_stays(lab, kind):
    proxy, agent = lab.before([seeing(lab, kind)]), Agent("viewer", tools=())
    talk(agent, proxy)
    for number, seeds in enumerate(((1,), (), (2, 3), ()), 1):
        attach(agent.messages[-1], *seeds)
        turn = talk(agent, proxy)
        assert (turn.cache, turn.miss, proxy.report(turn.answer)["spliced"]) == ("live", None, True)
        assert turn.prefilled <= agent.step + 8 * len(seeds) + FRAMING
        assert proxy.engines[0].slots()[0]["prompt"].count("Pondering") >= number
    assert proxy.metric("cache_failures_total") == 0


def test_another_image_is_an_edit_that_reaches_the_model(lab):
    engine = seeing(lab, "attention")
    proxy, agent = lab.before([engine], {"continuation": "faithful"}), Agent("viewer", tools=(), replay=None)
    cold, question = seeing(lab, "attention"), agent.messages[1]["content"]
    attach(agent.messages[1], 1)
    talk(agent, proxy)
    unedited = agent.plain_state(cold, **FINAL_ANSWER)
    agent.messages[1]["content"] = question
    attach(agent.messages[1], 2)
    expected = agent.plain_state(cold, **FINAL_ANSWER)
    turn = talk(agent, proxy)
    assert turn.miss == "message_edited"
    assert is_same_state(turn.state, expected)
    assert turn.state != unedited


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_image_chats_are_restored_and_counted(lab, kind):
    engine = seeing(lab, kind)
    require_snapshots(engine)
    proxy, alone = lab.before([engine]), lab.before([seeing(lab, kind, snapshots=None)])
    agent, twin = Agent("viewer", tools=()), Agent("viewer", tools=())
    for viewer, server in ((agent, proxy), (twin, alone)):
        attach(viewer.messages[1], 1)
        talk(viewer, server)
    for restarts in (False, True):
        proxy.restart(engines_too=True) if restarts else talk(Agent("other", 10, tools=()), proxy)
        turn = talk(agent, proxy)
        assert (turn.cache, turn.miss, turn.is_warm) == ("snapshot", None, True)
        assert is_same_state(turn.state, talk(twin, alone).state)
        assert proxy.report(turn.answer)["predicted_tokens"] == turn.cached
    talk(Agent("last", 10, tools=()), proxy)
    spared = proxy.metric("snapshot_stored_bytes_total", outcome="spared")
    assert spared > proxy.metric("snapshot_transferred_bytes_total", operation="save") / 2


def test_a_snapshot_with_an_image_is_not_given_to_another_projector(lab):
    engine, agent = seeing(lab, "attention"), Agent("viewer", tools=())
    require_snapshots(engine)
    proxy = lab.before([engine])
    attach(agent.messages[1], 1)
    talk(agent, proxy)
    proxy.stop()
    engine.kill()
    projector.write(lab.folder / "projector-1.gguf", lab.models("attention"), seed=2)
    engine.start()
    turn = talk(agent, proxy.start())
    assert (turn.miss, turn.cached) == ("worker_lost", 0)


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_an_old_image_that_is_replaced_costs_what_follows_it(lab, kind):
    engine = seeing(lab, kind, slots=2)
    if kind == "hybrid":
        require_snapshots(engine)  # older builds do not tell where an image ends
    proxy, agent = lab.before([engine]), Agent("viewer", tools=(), step=1500)
    talk(agent, proxy)
    attach(agent.messages[-1], 1)
    for _ in range(2):
        talk(agent, proxy, then=filler(900, len(agent.messages)))
    agent.messages[3]["content"][1] = {"type": "text", "text": "[image removed]"}
    turn = talk(agent, proxy)
    assert turn.cached >= 80 + 700 + 1500 - (CHECKPOINT if kind == "hybrid" else 0)


def test_only_the_image_that_cannot_be_read_gives_way_to_a_note(lab):
    engine = seeing(lab, "attention")
    names_culprits = engine.request("/slots/0?action=erase", {}).status != 501
    proxy, agent = lab.before([engine]), Agent("viewer", tools=())
    broken = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    attach(agent.messages[1], 1)
    agent.messages[1]["content"].append(broken)
    refusal = proxy.chat(agent.body())
    assert refusal.status == 400
    assert "image" in refusal.json()["error"]["message"]

    agent.messages.append({"role": "user", "content": "Never mind the second."})
    talk(agent, proxy)
    assert engine.slots()[0]["prompt"].count("[Left out") == (1 if names_culprits else 2)
    turn = talk(agent, proxy)
    assert (turn.cache, turn.is_warm) == ("live", True)
