"""Runs warmline's commands."""

import json
import os
import subprocess

from tests.helpers.lab import WARMLINE


def run(*arguments, status=0, **env):
    """Gives all that the command printed."""
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("WARMLINE_")}
    done = subprocess.run(
        [WARMLINE, *map(str, arguments)], capture_output=True, text=True, env=inherited | env, timeout=120
    )
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def tell(proxy, *arguments, **options):
    return run(*arguments, "--admin", proxy.admin_port, **options)


def ask(proxy, *arguments, **options):
    return json.loads(tell(proxy, *arguments, "--json", **options))
