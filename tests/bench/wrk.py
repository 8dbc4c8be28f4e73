"""Sends chat requests with wrk, on 8 connections."""

import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from tests.bench.peers import AUTHORIZATION
from tests.bench.shapes import SERIAL
from tests.helpers.edge import CHAT

CONNECTIONS = 8
SCRIPT = Path(__file__).with_suffix(".lua")


def send(url: str, templates: Sequence[bytes], first_serial: int, count: int = 10**9, seconds: float = 3600) -> int:
    """Stops at `count` or after `seconds`, and returns how many it sent. Raises unless each was answered with 200."""
    options = ["--threads", 1, "--connections", CONNECTIONS, "--duration", f"{seconds + 120:.0f}s"]
    for name, value in {"Content-Type": "application/json", **AUTHORIZATION}.items():
        options += ["--header", f"{name}: {value}"]
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(b"\n".join(templates))
        arguments = [file.name, SERIAL, CONNECTIONS, first_serial, count, seconds]
        command = ["wrk", *options, "--script", SCRIPT, url + CHAT, "--", *arguments]
        run = subprocess.run([*map(str, command)], capture_output=True, text=True)
    assert run.returncode == 0, f"the load on {url} failed: {run.stdout[-1000:]}{run.stderr}"
    return int(run.stdout.split()[-1])
