"""From a miss to its cure: excerpts, and the advice of `warmline doctor`."""

import json

import pytest
import yaml

from tests.helpers import cli
from tests.helpers.agent import Agent, filler, forgetful
from tests.helpers.edge import ask, key, reload, tenant
from tests.helpers.lab import ENGINE
from tests.helpers.launching import serving
from tests.helpers.stand_in import USAGE, StandIn

KEPT = {"enabled": True}


def in_system(line):
    def replay(body):
        forgetful(body)
        body["messages"][0]["content"] += "\n" + line.format(n=len(body["messages"])) + "\nBe brief."

    return replay


def in_newest(block):
    def replay(body):
        forgetful(body)
        body["messages"][-1]["content"] += block

    return replay


def tidying(body):
    forgetful(body)
    for message in body["messages"]:
        for call in message.get("tool_calls", ()):
            call["function"]["arguments"] = json.dumps({"path": "tidied"})


def follow(proxy, cause):
    """Merges the advice into the config, as an operator would."""
    for name, value in yaml.safe_load(cause["config"]).items():
        if name == "models":
            (model,) = (each for each in proxy.config["models"] if each["name"] == value[0]["name"])
            for section in value[0].keys() - {"name"}:
                model[section] = model.get(section, {}) | value[0][section]
        else:
            proxy.config[name] = proxy.config.get(name, {}) | value


def misses(proxy, agent, turns=3):
    return [agent.turn(proxy).miss for _ in range(turns)]


@pytest.mark.parametrize(
    ("replay", "reason", "rule"),
    [
        (in_system("Current time: 10:4{n}"), "system_changed", "date_lines: true"),
        (in_system("Session id: 7f{n}c-ab"), "system_changed", r"volatile_system: ['Session id: \S+']"),
        (in_system("You have used {n}1 of $5 (plan 'a')."), "system_changed", r"['You have used \d+"),
        (in_system("<files>\n{n}.py\n</files>"), "system_changed", "'(?s)<files[ >].*?</files>'"),
        (in_system("git: Current branch: main\ngit: ?? {n}.py"), "system_changed", "agents: [qwen-code]"),
        (in_newest("\n\n<system-reminder>Use tools.</system-reminder>"), "message_edited", "<system-reminder"),
        (in_newest("\n\nRemember (always) to answer in blocks."), "message_edited", r"Remember \(always\)"),
        (tidying, "reply_edited", "tidied_calls: true"),
    ],
)
def test_its_drift_rule_ends_the_misses(lab, replay, reason, rule):
    proxy, agent = lab.fleet(excerpts=KEPT), Agent("drifting", replay=replay)
    assert misses(proxy, agent) == [None, reason, reason]
    (cause,) = cli.ask(proxy, "doctor")["causes"]
    assert (cause["reason"], cause["turns"]) == (reason, 2)
    assert rule in cause["config"] and "The model" in cause["effect"]
    assert f"\n{cause['config']}\n" in cli.tell(proxy, "doctor")
    follow(proxy, cause)
    reload(proxy)
    assert "config" not in cli.ask(proxy, "doctor")["causes"][0], "the rule is there already"
    agent = Agent("cured", replay=replay)
    assert misses(proxy, agent, 2)[1:] == [None]
    assert [(turn.miss, turn.cache) for turn in (agent.turn(proxy), agent.turn(proxy))] == [(None, "live")] * 2


def test_its_advice_leads_from_no_excerpts_to_a_rule_for_each_changing_line(lab):
    proxy, rounds = lab.fleet(), []
    replay = in_system("Build: b{n}\nFree memory: {n}0 MB")
    while any(misses(proxy, Agent(f"round {len(rounds)}", replay=replay), 4)[1:]):
        causes = cli.ask(proxy, "doctor")["causes"]
        (cause,) = (each for each in causes if each.get("config") and each["config"] not in rounds)
        rounds.append(cause["config"])
        follow(proxy, cause)
        reload(proxy)
    assert ["excerpts" in rounds[0], "Build" in rounds[1], "Free memory" in rounds[1], len(rounds)] == [1, 1, 1, 2]


def test_without_a_config_file_its_cures_are_flags_or_a_whole_file(lab):
    proxy = serving(lab, "--model", lab.models("attention"), "--name", "m", "--slots", 1, "--context", 4096)
    git, build = in_system("git: Current branch: main\ngit: ?? {n}.py"), in_system("Build: b{n}")
    for agent in (Agent("git", 600, replay=git), Agent("build", 50, replay=build)):
        assert misses(proxy, agent, 2) == [None, "system_changed"]
    first, second = Agent("first", 30, tools=()), Agent("second", 30, tools=())
    assert [agent.turn(proxy).miss for agent in (first, second, first)][-1] == "evicted"
    diagnosis = proxy.admin("/api/doctor").ok().json()
    assert diagnosis == cli.ask(proxy, "doctor")
    named, unknown, evicted = diagnosis["causes"]
    assert (named["flags"], evicted["flags"]) == ("--drift qwen-code", "--slots 2")
    assert "config" not in named | evicted and ".py" not in json.dumps(diagnosis)
    assert "\n--drift qwen-code\n" in cli.tell(proxy, "doctor")
    proxy.stop()
    configured = lab.proxy(yaml.safe_load(unknown["config"]) | {"engine": {"binary": ENGINE}})
    misses(configured, Agent("again", 50, replay=build))
    assert "Build" in cli.ask(configured, "doctor")["causes"][0]["config"]


def test_it_ranks_by_tokens_lost_and_its_engine_flag_ends_evictions(lab):
    engine = lab.engine(snapshots=None)
    proxy = lab.before([engine], excerpts=KEPT)
    small = Agent("small", 50)
    for edit in range(3):
        small.turn(proxy)
        small.messages[-1]["content"] = f"An edit {edit}"
        small.turn(proxy)
        small.messages[-3]["content"] += " once more"
    first, second = Agent("first", 1000), Agent("second", 1000)
    assert [agent.turn(proxy).miss for agent in (first, second, first)][-1] == "evicted"
    evicted, edited = cli.ask(proxy, "doctor")["causes"]
    assert (evicted["reason"], evicted["turns"], edited["reason"]) == ("evicted", 1, "message_edited")
    assert evicted["lost_tokens"] > 1000 > edited["lost_tokens"] > 0
    assert "config" not in edited, "a real edit must reach the model"
    flag = evicted["cure"].split(" with ")[1].split(". ")[0].split()
    engine.kill()
    engine.args += flag
    engine.start()
    proxy.wait_for(lambda: cli.ask(proxy, "workers", "ls")["workers"][0].get("snapshots"), "the new engine")
    assert [agent.turn(proxy).miss for agent in (first, second, first, second)][2:] == [None, None]


def test_one_change_in_many_conversations_gets_no_rule(lab):
    proxy = lab.fleet(excerpts=KEPT)
    for agent in (Agent(name, system="Refund limit: 100") for name in ("first", "second")):
        agent.turn(proxy)
        agent.messages[0]["content"] = "Refund limit: 500"
        turn = agent.turn(proxy)
        found = excerpt(proxy, proxy.report(turn.answer)["id"])
        assert (turn.miss, found["earlier"], found["later"]) == ("system_changed", "100", "500")
    assert [cause.get("config") for cause in cli.ask(proxy, "doctor")["causes"]] == [None]


def chat(proxy, name, *texts, **fields):
    """Gives the recent turn for a history in which the user said these texts."""
    messages = []
    for text in texts:
        messages += [{"role": "user", "content": text}, {"role": "assistant", "content": "Fine.\n"}]
    answer = proxy.chat(ask(messages=messages[:-1], **fields), key(name)).ok()
    proxy.report(answer)
    return answer.headers["X-Request-Id"]


def excerpt(proxy, request_id):
    return cli.ask(proxy, "explain", request_id).get("excerpt")


def test_an_excerpt_is_bounded_and_shown_as_text_but_never_logged(lab):
    proxy = lab.before([lab.adopt(StandIn())], tenants=[tenant("a")], excerpts=KEPT | {"size": 21})
    start = filler(5000, "start") + "é" * 30
    chat(proxy, "a", start + "öld secret" + "é" * 5000)
    edited = chat(proxy, "a", start + "ü\x1b[2J", "More")
    found = excerpt(proxy, edited)
    assert (found["before"], found["earlier"], found["later"]) == ("é" * 10, "öld secret" + "é" * 5, "ü\x1b[2J")
    shown = cli.tell(proxy, "explain", edited)
    assert f"…{'é' * 10}ü\\u001b[2J\n" in shown and "message 0 (user)" in shown
    assert "secret" not in proxy.stdout.read_text() + proxy.log


def test_an_excerpt_names_the_tool_or_the_option_that_changed(lab):
    reusing_nothing = StandIn(lambda call: call.reply(USAGE | {"prompt_tokens_details": {"cached_tokens": 0}}))
    proxy = lab.before([lab.adopt(reusing_nothing)], tenants=[tenant("a")], excerpts=KEPT)
    tools = Agent("").tools
    chat(proxy, "a", "Hello", tools=tools)
    assert excerpt(proxy, chat(proxy, "a", "Hello", "More", tools=tools[:1]))["where"] == "the tool search"
    changed = chat(proxy, "a", "Hello", "More", "Still more", tools=tools[:1], reasoning_effort="low")
    assert excerpt(proxy, changed)["where"] == "the option reasoning_effort"


def test_excerpts_are_opt_in_and_follow_tenants_purges_and_expiry(lab):
    proxy = lab.before([lab.adopt(StandIn())], tenants=[tenant("a"), tenant("b")])

    def edit(name, text):
        chat(proxy, name, f"{text} of {name}")
        chat(proxy, "b" if name == "a" else "a", f"{text} of the other")
        return chat(proxy, name, f"{text} edited", "More")

    assert excerpt(proxy, edit("a", "First")) is None
    proxy.config["excerpts"] = KEPT
    reload(proxy)
    of_a, of_b = edit("a", "Second"), edit("b", "Third")
    assert [excerpt(proxy, each)["earlier"] for each in (of_a, of_b)] == ["of a", "of b"]
    cli.tell(proxy, "cache", "purge", "--tenant", "a")
    assert excerpt(proxy, of_a) is None and excerpt(proxy, of_b)
    proxy.config["excerpts"] = KEPT | {"ttl": "1ms"}
    reload(proxy)
    proxy.wait_for(lambda: excerpt(proxy, of_b) is None, "it to expire")
