"""Runs `warmline verify`, with `scratch` as its temporary folder."""

import json
import os
import subprocess

from tests.helpers.lab import WARMLINE

CHECKS = ("continued", "restored", "moved", "spliced answer", "spliced call")


def start(scratch, *arguments):
    command = [WARMLINE, "verify", *map(str, arguments)]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen(command, text=True, env=os.environ | {"TMPDIR": str(scratch)}, **pipes)


def verify(scratch, *arguments, status=0):
    """Gives the standard output."""
    process = start(scratch, *arguments)
    out, err = process.communicate(timeout=600)
    assert process.returncode == status, out + err
    return out


def report_of(scratch, *arguments, status=0):
    return json.loads(verify(scratch, "--json", *arguments, status=status))


def verdicts(report):
    return [report["checks"][name]["verdict"] for name in CHECKS]
