"""The stores that releases wrote still open whole and still hit, however often their conversion is interrupted.

An archive must not be written again to make a test pass. For a new format, add another with that release's program:
`WARMLINE=PROGRAM python -m tests.e2e.test_released_store FILE.zip`. tests/stress/upgrade.py covers snapshots.
"""

import copy
import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.helpers.disk_faults import start_with_kills
from tests.helpers.lab import Lab, Proxy
from tests.helpers.stand_in import USAGE, StandIn

ARCHIVES = [Path(__file__).with_name(f"store_format_1{name}.zip") for name in ("", "_f4bf6ea")]
FOREVER = "36500d"
TENANT = {"Authorization": "Bearer made-up"}


def say(role, content, **members):
    return {"role": role, "content": content} | members


def call(identifier, arguments):
    return {"id": identifier, "type": "function", "function": {"name": "read", "arguments": arguments}}


SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}, "limit": {"type": "integer", "default": 10}}}
TOOLS = [{"type": "function", "function": {"name": name, "parameters": SCHEMA}} for name in ("read", "write")]
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
SAMPLED = say("assistant", "Fine.\n", reasoning_content="Hm.", tool_calls=[call("sampled", '{"path": "é",  "n":1.0}')])
REPLAYED = say("assistant", "Fine.", tool_calls=[call("replayed", '{"n":1.0,"path":"\\u00e9","limit":10}')])
PASTE = (
    "\n".join(f"Line {n} says that shelf {n * 7} holds crate {n * 13}." for n in range(400)) + "\n\nWhere is crate 26?"
)

CHATS = {
    "plain": {"messages": [say("user", "Hi.")]},
    "roles": {
        "messages": [say("system", "A"), say("developer", "B"), say("user", "C", name="ada"), say("critic", "D")]
    },
    "lengths": {"messages": [say("user", "x" * size) for size in (0, 1, 64, 65, 240, 241, 5000)]},
    "escapes": {"messages": [say("user", '"\\/\b\f\n\r\t\x01\x7f é € 😀 \ud83d' * 20)]},
    "parts": {"messages": [say("user", [*({"type": "text", "text": "y" * n} for n in range(0, 90, 9)), IMAGE])]},
    "options": {
        "messages": [say("user", "Think.")],
        "reasoning_effort": "low",
        "chat_template_kwargs": {"enable_thinking": True, "list": [1, -2.5e-3, None, {"a": "b"}]},
    },
    "replies": {
        "messages": [
            say("user", "One."),
            say("assistant", " Two.\n", reasoning_content="Count."),
            say("user", "Three."),
            say("assistant", "<think>Go on.</think>Four."),
            say("user", "Five."),
        ]
    },
    "calls": {
        "tools": TOOLS,
        "messages": [
            say("user", "Read."),
            say("assistant", "Reading."),
            say("assistant", None, tool_calls=[call("a", '{"path":"a"}'), call("b", ""), call("c", "[not json")]),
            say("tool", "B", tool_call_id="b", name="read"),
            say("tool", "A", tool_call_id="a"),
            say("tool", "C", tool_call_id="c"),
            say("tool", "unasked", tool_call_id="z"),
        ],
    },
    "masked": {"messages": [say("system", "Today's date is 2031-01-01"), say("user", "When?\n<env>first</env>")]},
}
CHATS = {name: {"model": "m", "tools": TOOLS[:1]} | body for name, body in CHATS.items()}
MESSAGES = {"model": "m", "max_tokens": 9, "system": "Be brief.", "messages": [say("user", "In another dialect.")]}


MODEL = {
    "drift": {"date_lines": True, "moving_reminders": ["<env>.*?</env>"]},
    "paging": {"enabled": True, "min_tokens": 3000, "ttl": FOREVER},
}
CONFIG = {"data_dir": "data", "index": {"ttl": FOREVER}, "tenants": [{"name": "team", "api_key": "made-up"}]}


def serve(lab):
    usage = USAGE | {"prompt_tokens_details": {"cached_tokens": 300}}
    worker = lab.adopt(StandIn(lambda request: request.reply(usage, **SAMPLED)))
    return lab.before([worker], MODEL, **CONFIG), worker


def write_archive(path):
    with tempfile.TemporaryDirectory() as folder:
        lab = Lab(Path(folder), None)
        try:
            proxy, worker = serve(lab)
            for body in CHATS.values():
                proxy.chat(body, TENANT).ok()
            proxy.request("/v1/messages", MESSAGES, TENANT).ok()
            proxy.chat({"tools": TOOLS, "messages": [say("user", PASTE)]}, TENANT).ok()
            view = worker.calls[-1].body["messages"][0]
            response = proxy.request("/v1/responses", {"input": "Keep this."}, TENANT).ok().json()
        finally:
            lab.close()
        (proxy.data_dir / "served.json").write_text(json.dumps({"view": view, "response": response}))
        shutil.make_archive(str(Path(path).with_suffix("")), "zip", folder, "data")


@pytest.fixture(
    params=[(ARCHIVES[0], False), (ARCHIVES[1], False), (ARCHIVES[0], True)], ids=["a0d57cd", "f4bf6ea", "killed"]
)
def upgraded(lab, request):
    archive, is_killed = request.param
    if is_killed and sys.platform != "linux":
        pytest.skip("it needs LD_PRELOAD")
    shutil.unpack_archive(archive, lab.folder)
    if is_killed:
        model = MODEL | {"name": "m", "workers": [lab.adopt(StandIn()).url]}
        assert start_with_kills(lab.adopt(Proxy(lab.folder, "killed", CONFIG | {"models": [model]}))) > 1
    proxy, worker = serve(lab)
    yield proxy, worker, json.loads((proxy.data_dir / "served.json").read_text())
    assert not (proxy.data_dir / "index.corrupt").exists()


def test_every_kind_of_message_is_served_as_the_release_served_it(upgraded):
    proxy, worker, _ = upgraded
    for name, first in CHATS.items():
        replay = json.loads(json.dumps(first).replace("2031-01-01", "2031-01-02").replace("\\n<env>first</env>", ""))
        replay["messages"] = [message | {"cache_control": {"type": "ephemeral"}} for message in replay["messages"]]
        replay["messages"] += [REPLAYED, say("tool", "Done.", tool_call_id="replayed")]
        expected = first | {"messages": [*first["messages"], SAMPLED, say("tool", "Done.", tool_call_id="sampled")]}
        expected = json.loads(json.dumps(expected, ensure_ascii=False).replace("\ud83d", "\ufffd"))
        # The second time, in another spelling, the history is also one that this process has seen.
        for ascii_only in (True, False):
            proxy.chat(json.dumps(replay, ensure_ascii=ascii_only).encode(errors="backslashreplace"), TENANT).ok()
            assert worker.calls[-1].body == expected, name


def test_a_translated_conversation_goes_on(upgraded):
    proxy, worker, _ = upgraded
    use = {"type": "tool_use", "id": "replayed", "name": "read", "input": {"n": 1.0, "path": "é"}}
    result = {"type": "tool_result", "tool_use_id": "replayed", "content": "Done."}
    body = copy.deepcopy(MESSAGES)
    body["messages"] += [say("assistant", [{"type": "text", "text": "Fine."}, use]), say("user", [result])]
    proxy.request("/v1/messages", body, TENANT).ok()
    assert worker.calls[-1].body["messages"][2] == SAMPLED


def test_a_view_goes_on(upgraded):
    proxy, worker, served = upgraded
    messages = [say("user", PASTE), REPLAYED, say("tool", "Done.", tool_call_id="replayed")]
    answer = proxy.chat({"tools": TOOLS, "messages": messages}, TENANT).ok()
    assert answer.headers["X-Warmline-Paging"].startswith("continued")
    assert worker.calls[-1].body["messages"][:2] == [served["view"], SAMPLED]


def test_a_stored_response_is_read_and_goes_on(upgraded):
    proxy, worker, served = upgraded
    response = served["response"]
    assert proxy.request(f"/v1/responses/{response['id']}", headers=TENANT).ok().json() == response
    output = {"type": "function_call_output", "call_id": response["output"][-1]["call_id"], "output": "Done."}
    proxy.request("/v1/responses", {"input": [output], "previous_response_id": response["id"]}, TENANT).ok()
    assert worker.calls[-1].body["messages"][:2] == [say("user", "Keep this."), SAMPLED]


if __name__ == "__main__":
    write_archive(sys.argv[1])
