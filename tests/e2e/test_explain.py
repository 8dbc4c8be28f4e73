"""`warmline explain A.json B.json`, which needs no server."""

import copy
import json

import pytest

from tests.helpers import cli

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
CALL = {"id": "c1", "type": "function", "function": {"name": "read", "arguments": '{"path": "a.txt"}'}}
CHAT = {
    "model": "m",
    "tools": [{"type": "function", "function": {"name": "read", "description": "Reads.", "parameters": SCHEMA}}],
    "messages": [
        {"role": "system", "content": "Be brief. It is 10:41."},
        {"role": "user", "content": "Read a.txt"},
        {"role": "assistant", "content": "Reading.\n", "reasoning_content": "Hm.", "tool_calls": [CALL]},
        {"role": "tool", "tool_call_id": "c1", "content": "é" * 100 + " old text"},
    ],
}
USE = {"type": "tool_use", "id": "t1", "name": "read", "input": {"path": "a.txt"}}
MESSAGES = {
    "model": "m",
    "system": "Be brief. It is 10:41.",
    "tools": [{"name": "read", "description": "Reads.", "input_schema": SCHEMA}],
    "messages": [
        {"role": "user", "content": "Read a.txt"},
        {"role": "assistant", "content": [{"type": "text", "text": "Reading."}, USE]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "t1", "content": "é" * 100 + " old text"}]},
    ],
}
RESPONSES = {
    "model": "m",
    "instructions": "Be brief. It is 10:41.",
    "tools": [{"type": "function", "name": "read", "description": "Reads.", "parameters": SCHEMA}],
    "input": [
        {"role": "user", "content": "Read a.txt"},
        {"role": "assistant", "content": "Reading."},
        {"type": "function_call", "call_id": "f1", "name": "read", "arguments": '{"path":"a.txt"}'},
        {"type": "function_call_output", "call_id": "f1", "output": "é" * 100 + " old text"},
    ],
}


@pytest.fixture
def explain(tmp_path):
    def run(earlier, later, *flags, status=0):
        for name, body in (("a.json", earlier), ("b.json", later)):
            (tmp_path / name).write_text(body if isinstance(body, str) else json.dumps(body))
        printed = cli.run("explain", tmp_path / "a.json", tmp_path / "b.json", *flags, status=status)
        return json.loads(printed) if "--json" in flags else printed

    return run


def edited(body, old, new):
    assert old in json.dumps(body)
    return json.dumps(body).replace(old, new)


def test_a_respelled_and_longer_history_continues(explain):
    later = copy.deepcopy(CHAT) | {"temperature": 1}
    later["messages"][2] = {"tool_calls": [CALL], "content": "Reading.", "role": "assistant"}
    later["messages"].append({"role": "user", "content": "Thanks"})
    result = explain(CHAT, later, "--json")
    assert (result["verdict"], result["shared_messages"], result["respelled_messages"]) == ("continues", 4, 1)


@pytest.mark.parametrize(("dialect", "body"), [("chat", CHAT), ("messages", MESSAGES), ("responses", RESPONSES)])
def test_each_dialect_is_recognised_and_its_edits_are_found(explain, dialect, body):
    same = explain(CHAT, body, "--json")
    assert (same["verdict"], same["later_dialect"]) == ("same", dialect)
    for old, new, miss, where in (
        ("10:41", "10:42", "system_changed", "message 0 (system)"),
        ("Reading.", "Looking.", "reply_edited", "message 2 (assistant)"),
        ("old text", "new text", "message_edited", "message 3 (tool)"),
        ("Reads.", "Opens.", "tools_changed", "the tool read"),
        ('"m"', '"other"', "model_changed", "the model"),
    ):
        result = explain(body, edited(body, old, new), "--json")
        assert (result["miss"], result["where"]) == (miss, where)
        assert old.strip('"') in result["earlier"]
        assert new.strip('"') in result["later"]
        assert "\ufffd" not in result["later"]


def test_options_reasoning_and_shorter_histories_are_named(explain):
    messages = CHAT["messages"]
    for later, miss, where in (
        (CHAT | {"temperature": 1, "reasoning_effort": "low"}, "options_changed", "the option reasoning_effort"),
        (edited(CHAT, "Hm.", "Aha."), "reply_edited", "message 2 (assistant)"),
        (CHAT | {"messages": messages[:2]}, "regenerated", "message 2 (assistant)"),
        (CHAT | {"messages": messages[:1] + messages[2:]}, "history_shortened", "message 1 (assistant)"),
    ):
        result = explain(CHAT, later, "--json")
        assert (result["miss"], result["where"]) == (miss, where)


def test_the_configs_drift_rules_apply(explain, tmp_path):
    model = {"name": "m", "workers": ["127.0.0.1:1"], "drift": {"volatile_system": [r"\d+:\d+"]}}
    (tmp_path / "config.yaml").write_text(json.dumps({"models": [model]}))
    result = explain(CHAT, edited(CHAT, "10:41", "10:42"), "--json", "--config", tmp_path / "config.yaml")
    assert result["verdict"] == "same"


def test_a_requests_text_cannot_drive_the_terminal(explain):
    printed = explain(CHAT, edited(CHAT, "old text", r"\u001b[2J\u009b"))
    assert r"\u001b[2J\u009b" in printed
    assert "\x1b" not in printed


def test_a_file_that_is_no_request_is_named(explain, tmp_path):
    for body, cause in (("{", "JSON"), ({}, "messages"), (RESPONSES | {"previous_response_id": "r"}, "the server")):
        assert cause in explain(CHAT, body, status=2).partition("b.json: ")[2]
    assert "cannot be read" in cli.run("explain", tmp_path / "a.json", tmp_path, status=2)


def test_help_and_version():
    assert all(command in cli.run("--help") for command in ("status", "explain", "cache", "workers"))
    assert "--older-than DURATION" in cli.run("cache", "purge", "--help")
    assert cli.run("--version").startswith("warmline 0.")
