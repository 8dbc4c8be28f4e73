"""A real llama-server behind a relay that does one thing wrong, and says nothing of it."""

import os
import subprocess
import sys
from pathlib import Path

from tests.helpers import web
from tests.helpers.lab import ENGINE, ROOT
from tests.helpers.stand_in import StandIn
from tests.helpers.tap import Pages

# warmline's probes save fewer tokens, so they find nothing wrong.
PROBED_TOKENS = 250


def write(folder, fault):
    """Gives a program to launch in place of the engine. `fault` names a method of Faults."""
    program = folder / f"{fault}-engine"
    program.write_text(f'#!/bin/sh\nPYTHONPATH={ROOT} exec {sys.executable} -m {__name__} {fault} "$@"\n')
    program.chmod(0o700)
    return program


class Faults:
    """Each fault gets a request before the engine does, and may change its body."""

    def __init__(self, port, slot_folder):
        self.port, self.slot_folder = port, slot_folder

    def request(self, path, body=None):
        return web.request(self.port, path, body)

    def head_of_restored(self, path, body):
        """If this restores a conversation: the start of its file, which lists its tokens."""
        if "action=restore" not in path:
            return None
        with (self.slot_folder / body["filename"]).open("rb") as file:
            head = file.read(12)
            words = int.from_bytes(head[8:], "little")
            return head + file.read(4 * words) if words > PROBED_TOKENS else None

    def swap(self, path, body):
        """The file lists the conversation's tokens, but has the state of another text that is as long."""
        if head := self.head_of_restored(path, body):
            restored = self.request(path, body).ok().json()
            prompt = [ord("a") + at * at % 23 for at in range(restored["n_restored"])]
            other = {"prompt": prompt, "n_predict": 0, "cache_prompt": False, "id_slot": restored["id_slot"]}
            self.request("/completion", other).ok()
            self.request(path.replace("restore", "save"), body).ok()
            with (self.slot_folder / body["filename"]).open("r+b") as file:
                file.write(head)

    def damage(self, path, body):
        """Zeroes 64 bytes a token of the first layer's keys. They follow 12 bytes for each token's place."""
        if head := self.head_of_restored(path, body):
            with (self.slot_folder / body["filename"]).open("r+b") as file:
                file.seek(8 * len(head))
                file.write(bytes(16 * len(head)))

    def lose(self, path, body):
        if self.head_of_restored(path, body):
            body["filename"] = "lost"

    def missplice(self, path, body):
        """Changes the role of the message that follows a spliced reply, and so keeps the number of tokens."""
        if path == "/v1/chat/completions" and "password" in (last := body["messages"][-1])["content"]:
            last["content"] = last["content"].replace("<|im_start|>user", "<|im_start|>tool")


def main(fault, args):
    if "--port" not in args:
        os.execv(ENGINE, [ENGINE, *args])
    at = args.index("--port") + 1
    port, args[at] = int(args[at]), str(web.unused_port())
    faults = Faults(int(args[at]), Path(args[args.index("--slot-save-path") + 1]))

    def relay(call):
        getattr(faults, fault)(call.path, call.body)
        answer = faults.request(call.path, call.body)
        call.send_json(answer.text.encode(), answer.status, **{"Content-Type": answer.headers["Content-Type"]})

    del os.environ["LLAMA_API_KEY"]
    with subprocess.Popen([ENGINE, *args]):
        web.until(lambda: faults.request("/health").status == 200, "the engine to load")
        StandIn(relay, port).pages = Pages(faults)


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
