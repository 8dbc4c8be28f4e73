"""warmline as a program that a person starts in a terminal, or as a user's service."""

import os
import pty
import signal
import subprocess
from pathlib import Path

import pytest

from tests.helpers import web
from tests.helpers.agent import Agent
from tests.helpers.lab import WARMLINE, Proxy
from tests.helpers.launching import checked_turn, engines_of, is_warm, launched, launching
from tests.helpers.stand_in import StandIn
from tests.stress.process import family


def start_in_terminal(proxy, *before):
    """Returns the terminal's window, once the server is ready."""
    window, terminal = pty.openpty()
    command = ["setsid", "--ctty", *before, WARMLINE, "serve", "--config", proxy.file]
    with proxy.stderr.open("w") as log:
        proxy.process = subprocess.Popen(command, stdin=terminal, stdout=terminal, stderr=log, cwd=proxy.file.parent)
    os.close(terminal)
    proxy.wait_for(lambda: "is ready" in proxy.log, "the greeting")
    return window


def test_a_signal_to_every_process_keeps_conversations(lab, reference):
    proxy, agent = launching(lab, [launched("m", lab.models("attention"))]), Agent("signalled")
    checked_turn(proxy, agent, "m", reference("attention"))
    for pid in family(proxy.process.pid)[1:]:
        os.kill(pid, signal.SIGTERM)
    proxy.restart()
    assert is_warm(checked_turn(proxy, agent, "m", reference("attention")))


def test_a_closed_terminal_stops_it_but_a_signal_alone_is_a_reload(lab):
    proxy = launching(lab, [launched("m", lab.models("attention"))])
    proxy.stop()
    window = start_in_terminal(proxy)
    proxy.process.send_signal(signal.SIGHUP)
    proxy.wait_for(lambda: "reload" in proxy.log, "the reload")
    (engine,) = engines_of(proxy)
    os.close(window)
    assert proxy.process.wait(60) == 0 and "saving conversations" in proxy.log
    assert not Path(f"/proc/{engine}").exists()


def test_under_nohup_it_outlives_its_terminal(lab):
    proxy = lab.before([lab.adopt(StandIn())])
    proxy.stop()
    os.close(start_in_terminal(proxy, "nohup"))
    proxy.wait_for(lambda: "reload" in proxy.log, "the hangup")
    assert proxy.alive and "saving conversations" not in proxy.log


def test_ctrl_c_says_what_it_waits_for_and_a_second_ends_the_wait(lab):
    proxy = launching(lab, [launched("m", lab.models("attention"), context="64k")])
    endless = {"prompt": "Go", "stream": True, "logit_bias": [["a", 1000]], "max_tokens": 60000}
    stream = web.begin(proxy.port, "/v1/completions", endless).getresponse()
    next(line for line in stream if line.startswith(b"data:"))
    proxy.process.send_signal(signal.SIGINT)
    proxy.wait_for(lambda: "for 1 running request. Press Ctrl-C again" in proxy.log, "the drain")
    proxy.process.send_signal(signal.SIGINT)
    assert proxy.process.wait(60) == 0


@pytest.mark.parametrize("place", ["home/.local/state/warmline", "state/warmline", "warmline-data"])
def test_without_a_config_data_goes_to_the_state_folder_unless_there_is_some_here(lab, place, monkeypatch):
    monkeypatch.chdir(lab.folder)
    if place == "warmline-data":
        (lab.folder / place).mkdir()
    env = {"HOME": str(lab.folder / "home"), "XDG_STATE_HOME": "" if "home" in place else str(lab.folder / "state")}
    command = [WARMLINE, "serve", "--worker", lab.adopt(StandIn()).url, "--listen", 0, "--admin-listen", 0]
    proxy = lab.adopt(Proxy(lab.folder, "proxy", {})).start(command=command, env=env)
    proxy.wait_for(lambda: f"Data:   {lab.folder / place}\n" in proxy.log, "the greeting")
    assert (lab.folder / place / "index").is_dir()
