"""Proxies that launch their own engines."""

import contextlib
from pathlib import Path

from tests.helpers.agent import FRAMING, Turn, is_same_state
from tests.helpers.lab import ENGINE, KV_FLAGS, WARMLINE, Proxy
from tests.stress.process import family

EXACT = ["--flash-attn", "off", "--threads", "1", "--no-warmup", *KV_FLAGS]


def launched(name, file, **launch):
    return {"name": name, "launch": {"model": file, "slots": 1, "context": 8192, "args": EXACT} | launch}


def launching(lab, models, ready=True, **config):
    return lab.proxy({"engine": {"binary": ENGINE}, "models": models} | config, ready)


def serving(lab, *flags, env=None, ready=True, engine=ENGINE, engine_flags=()):
    """A proxy without a config file."""
    proxy = lab.adopt(Proxy(lab.folder, f"proxy-{len(lab.services)}", {}))
    places = ["--listen", 0, "--admin-listen", 0, "--data-dir", proxy.data_dir, "--engine", engine]
    return proxy.start(
        ready, [WARMLINE, "serve", *flags, *places, *(["--", *engine_flags] if engine_flags else [])], env
    )


def engines_of(proxy):
    """The command line of each, by its process id."""
    found = {}
    for pid in family(proxy.process.pid)[1:]:
        with contextlib.suppress(OSError):
            words = Path(f"/proc/{pid}/cmdline").read_text().split("\0")
            if "--port" in words:
                found[pid] = words
    return found


def states(proxy):
    return {model["id"]: model["state"] for model in proxy.request("/v1/models").ok().json()["data"]}


def loaded(proxy):
    return {name for name, state in states(proxy).items() if state == "loaded"}


def checked_turn(proxy, agent, model, engine, headers=None):
    """A turn that is right by a cold `engine`. It does not wait for idle work."""
    expected, new = agent.sampled_state(engine), len(agent.messages[-1]["content"])
    answer = proxy.chat(agent.body(model=model, logprobs=True, top_logprobs=2), headers).ok()
    turn = Turn(answer, answer.json()["choices"][0]["message"], new, 0)
    assert is_same_state(turn.state, expected)
    agent.hear(turn.message)
    return turn


def is_warm(turn):
    return turn.waited_for <= turn.new + FRAMING
