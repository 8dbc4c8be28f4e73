"""Clients that give up, edit or compact: the prefill resumes as late as it can, and the labels say what happened."""

import threading

import pytest

from tests.helpers import web
from tests.helpers.agent import FRAMING, Agent, filler, is_same_state
from tests.helpers.tap import Tap
from tests.models.scripted import FINAL_ANSWER

CHECKPOINT = 516


def require_true_labels(turn):
    """`cold` and a miss stand for tokens that had to be prefilled, by the count that the client is given."""
    assert (turn.cache == "cold") == (turn.cached <= 64)
    assert turn.prefilled >= turn.waited_for
    assert turn.miss is None or turn.waited_for > 8
    assert turn.miss not in ("evicted", "template_drift")
    return turn


def shared_tokens(engine, bodies):
    """How many tokens the last two of these requests share, when they are rendered plainly."""
    texts = (engine.request("/apply-template", body).ok().json()["prompt"] for body in bodies[-2:])
    a, b = (engine.request("/tokenize", {"content": text}).json()["tokens"] for text in texts)
    return next(at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y)


def block_before(messages, number):
    messages[-1]["content"] = filler(300, ("block", number)) + messages[-1]["content"]


def long_block_after(messages, number):
    messages[-1]["content"] += filler(1000, ("block", number))


def cut_old_questions(messages, _):
    for message in messages[3:-4:2]:
        message["content"] = "[cut]"


def changing_files(messages, number):
    messages[1]["content"] += filler(900, ("files", number))


@pytest.mark.parametrize("edit", [block_before, long_block_after, cut_old_questions, changing_files])
def test_from_its_second_such_edit_on_a_client_resumes_within_a_checkpoint(lab, reference, edit):
    proxy, agent = lab.before([lab.engine("hybrid", snapshots=None)]), Agent("editor", 700, tools=(), step=700)
    bodies, edits = [], 0
    while edits < 3:
        body = agent.body(**FINAL_ANSWER)
        edit(body["messages"], len(bodies))
        bodies.append(body)
        turn = require_true_labels(agent.turn(proxy, **body))
        edits += turn.miss is not None
        if edits > 1:
            assert turn.cached + CHECKPOINT >= shared_tokens(reference("hybrid"), bodies)
    assert is_same_state(turn.state, agent.plain_state(reference("hybrid"), **body)) or edit is cut_old_questions


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_compaction_resumes_from_the_deepest_state_and_the_whole_history_is_kept(lab, kind):
    proxy, agent = lab.fleet(kind, slots=2), Agent("long", 1100, system=filler(600, "system"), step=700)
    first = require_true_labels(agent.turn(proxy))
    for _ in range(4):
        require_true_labels(agent.turn(proxy))
    compacted = Agent("short")
    compacted.messages = [*agent.messages[:2], {"role": "user", "content": filler(500, "summary")}]
    turn = require_true_labels(compacted.turn(proxy))
    assert turn.cached >= first.waited_for - FRAMING - (CHECKPOINT if kind == "hybrid" else 0)
    assert require_true_labels(agent.turn(proxy)).is_warm


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
def test_a_regenerate_is_no_miss_unless_it_is_prefilled_again(lab, kind):
    proxy, agent = lab.before([lab.engine(kind, snapshots=None)]), Agent("again")
    agent.turn(proxy)
    del agent.messages[-2:]
    assert require_true_labels(agent.turn(proxy)).miss is None
    del agent.messages[-2:]
    Agent("other", 10, tools=()).turn(proxy)
    assert require_true_labels(agent.turn(proxy)).miss == "regenerated"


@pytest.mark.parametrize("micro_batch", [128, 512, 1024])
def test_checkpoints_are_foreseen_where_the_engine_puts_them(lab, micro_batch):
    proxy = lab.before([lab.engine("hybrid", snapshots=None, args=["--ubatch-size", micro_batch])])
    agent = Agent("editor", 1500, tools=())
    first = agent.turn(proxy)
    del agent.messages[-2:]
    agent.messages[1]["content"] = agent.messages[1]["content"][:-50] + "And another ending."
    turn = agent.turn(proxy)
    assert proxy.report(turn.answer)["predicted_tokens"] == turn.cached == first.waited_for - 4 - micro_batch


def test_a_restored_hybrid_slot_rewinds_if_its_file_has_checkpoints(lab, reference):
    engine, agent = lab.engine("hybrid"), Agent("editor", 1000, tools=())
    proxy = lab.before([engine])
    agent.turn(proxy)
    proxy.restart(engines_too=True)
    del agent.messages[-2:]
    expected = agent.plain_state(reference("hybrid"))
    turn = agent.turn(proxy)
    assert is_same_state(turn.state, expected)
    has_checkpoints = any(b"SCKP" in file.read_bytes() for file in lab.snapshots.iterdir())
    assert (turn.cache, turn.waited_for <= 8) == (("snapshot", True) if has_checkpoints else ("cold", False))


@pytest.mark.parametrize("kind", ["attention", "hybrid"])
@pytest.mark.parametrize("save_growth", [1000, 8192])  # with a save at its end, warmline sends the prefill itself
def test_a_client_that_keeps_giving_up_gets_its_answer_for_one_prefill(lab, reference, kind, save_growth):
    engine = lab.engine(kind, slots=2, args=["--batch-size", 128])
    proxy = lab.before([engine], snapshots={"save_growth": save_growth})
    agent, other = Agent("impatient", 4000, tools=()), Agent("other", 600)
    other.turn(proxy)

    endless = agent.body(stream=True, ignore_eos=True, max_tokens=10000)
    for tries in (1, 2, 3):
        connection = web.begin(proxy.port, "/v1/chat/completions", endless)
        proxy.wait_for(lambda: any(slot["is_processing"] for slot in engine.slots()), "the prefill")
        engine.slots()  # it is answered between two batches
        connection.close()
        proxy.wait_for(lambda: proxy.metric("requests_total", status=499) == tries, "the proxy to notice")  # noqa: B023
        proxy.wait_for(lambda: not any(slot["is_processing"] for slot in engine.slots()), "the engine to notice")
    expected = agent.plain_state(reference(kind))
    turn = agent.turn(proxy)
    assert turn.cached >= 3 * 128
    assert turn.cache != "cold"
    assert is_same_state(turn.state, expected)
    assert other.turn(proxy).cache == "live"


def test_a_settle_that_reaches_the_engine_late_is_waited_for(lab):
    """If it were given up, it could run between the next two prefills, and the second would abort the engine."""
    engine = lab.engine(lab.models("hybrid", retokenizes=False))
    armed, delayed, overtaken, landed = (threading.Event() for _ in range(4))
    late = threading.local()

    def delay_settle(body):
        late.is_settle = len(body.get("prompt", ())) > 600 and armed.is_set() and not delayed.is_set()
        if late.is_settle:
            delayed.set()
            overtaken.wait(1)
        return body

    def let_it_land(path):
        if late.is_settle:
            landed.set()
        elif path == "/completion" and delayed.is_set() and not landed.is_set():
            overtaken.set()
            landed.wait(10)

    proxy = lab.before([lab.adopt(Tap(engine, let_it_land, delay_settle))])
    armed.set()
    proxy.chat(Agent("first", 600).body()).ok()
    assert delayed.wait(30)
    proxy.chat(Agent("second", 600).body()).ok()
    assert not overtaken.is_set()
