"""A copy of the scripts on a make-believe machine, whose commands are stubs that record their calls."""

import shutil
import subprocess
from pathlib import Path

import pytest

SCRIPTS = Path(__file__).parents[2] / "scripts"
# Only these real commands are on PATH, so no test can reach a package manager or the network.
REAL_COMMANDS = (
    *("bash", "basename", "cat", "chmod", "cksum", "cp", "dirname", "env", "grep", "gzip", "head"),
    *("ln", "mkdir", "mv", "readlink", "rm", "sed", "tar", "touch"),
)


class Machine:
    def __init__(self, folder):
        self.root = folder / "my checkout"
        self.cache = folder / "my cache"
        self.bin = folder / "bin"
        self.log = folder / "calls"
        shutil.copytree(SCRIPTS, self.root / "scripts")
        self.bin.mkdir()
        self.log.touch()
        for name in REAL_COMMANDS:
            (self.bin / name).symlink_to(shutil.which(name))
        self.env = {"PATH": str(self.bin), "HOME": str(folder), "WARMLINE_CACHE": str(self.cache), "WARMLINE_JOBS": "2"}
        self.platform("Linux", "x86_64")
        # The installer also looks for these two outside PATH.
        self.stub("nvidia-smi", "exit 1")
        self.stub("rocminfo", "exit 1")

    def platform(self, system, processor):
        self.stub("uname", f'if [[ $1 == -s ]]; then echo "{system}"; else echo "{processor}"; fi')

    def stub(self, name, body=""):
        """`name` is a command on PATH, or the path of a program."""
        path = self.bin / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        path.write_text(f'#!/usr/bin/env bash\necho "{path.name} $*" >>"{self.log}"\n{body}\n')
        path.chmod(0o755)

    def run(self, script, *arguments, status=0):
        """`script` is a name in scripts/, or the path of a program."""
        self.log.write_text("")
        command = [self.root / "scripts" / script, *arguments]
        result = subprocess.run(command, cwd=self.root, env=self.env, capture_output=True, text=True, timeout=60)
        assert result.returncode == status, result.stderr
        return result

    def calls(self, name):
        """The arguments of each call to a stub during the last run."""
        lines = self.log.read_text().splitlines()
        return [line.removeprefix(f"{name} ") for line in lines if line.startswith(f"{name} ")]


@pytest.fixture
def machine(tmp_path):
    return Machine(tmp_path)
