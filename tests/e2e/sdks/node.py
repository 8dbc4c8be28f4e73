"""Runs typescript.ts, so that a test can drive it as it drives the Python SDKs."""

import json
import shutil
import subprocess
from pathlib import Path

from tests.helpers.lab import CACHE

NODE = CACHE.expanduser() / "node" / "bin" / "node"
MODULES = CACHE.expanduser() / "npm" / "sdks" / "node_modules"


class SdkError(Exception):
    def __init__(self, status, code, message):
        super().__init__(message)
        self.status_code, self.code = status, code


class Node:
    def __init__(self, folder):
        assert MODULES.is_dir(), "the TypeScript SDKs are missing: scripts/test.sh installs them"
        # Node looks for packages beside the program.
        (folder / "node_modules").symlink_to(MODULES)
        program = shutil.copy(Path(__file__).with_name("typescript.ts"), folder / "typescript.mts")
        self.process = subprocess.Popen(
            [NODE, program], stdin=subprocess.PIPE, stdout=subprocess.PIPE, env={}, text=True, encoding="utf-8"
        )

    def ask(self, **question):
        print(json.dumps(question), file=self.process.stdin, flush=True)
        answer = json.loads(self.process.stdout.readline())
        if "error" in answer:
            raise SdkError(**answer["error"])
        return answer

    def open(self, dialect, url):
        self.ask(open=dialect, url=url)
        return self

    def turn(self, text, stream, extra):
        return self.ask(text=text, stream=stream, extra=extra)

    def close(self):
        self.process.kill()
        self.process.communicate()
