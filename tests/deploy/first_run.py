"""A new user's first command, with an empty home: `warmline serve --model hf:...` must hold a conversation.

The model comes from a local stand-in for the hub, and the engine from where it really does.
"""

import argparse
import os
import shutil
import tempfile
from pathlib import Path

from tests.helpers import web
from tests.helpers.hub import REPOSITORY, Hub
from tests.helpers.lab import Service

# A company's own roots and proxy, without which nothing can be fetched.
ROOTS = Path("/usr/local/share/ca-certificates")
PASSED_ON = ("https_proxy", "HTTPS_PROXY", "no_proxy", "NO_PROXY")


def command_for(program, home, hub, root):
    variables = {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    variables |= {"HOME": home, "PATH": "/usr/local/bin:/usr/bin:/bin", "HF_ENDPOINT": hub.url}
    if root and any(ROOTS.glob("*.crt")):
        (root / "tmp/roots.pem").write_text("\n".join(file.read_text() for file in ROOTS.glob("*.crt")))
        variables["MAMBA_SSL_VERIFY"] = "/tmp/roots.pem"
    command = ["env", "-i", f"--chdir={home}", *(f"{name}={value}" for name, value in variables.items())]
    if root:
        mounts = 'mount -t proc proc "$0/proc" && mount --rbind /dev "$0/dev" && exec chroot "$0" "$@"'
        command = ["unshare", "--mount", "sh", "-c", mounts, root, *command]
    return [*command, program, "serve", "--model", f"hf:{REPOSITORY}:Q8_0"]


def converse(server):
    messages = []
    for question, source in ((f"Which of these comes first? {list(range(100))}", "cold"), ("And last?", "live")):
        messages.append({"role": "user", "content": question})
        answer = server.request("/v1/chat/completions", {"messages": messages, "temperature": 0, "max_tokens": 400})
        usage = answer.ok().json()["usage"]
        cached = usage["prompt_tokens_details"]["cached_tokens"]
        print(f"{answer.headers['X-Warmline-Cache']} turn: {cached} of {usage['prompt_tokens']} tokens were cached")
        assert answer.headers["X-Warmline-Cache"] == source
        messages.append(answer.json()["choices"][0]["message"])
    assert cached > usage["prompt_tokens"] - 40


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("program")
    parser.add_argument("--root", type=Path, help="the system in which to run it")
    options = parser.parse_args()
    folder = Path(tempfile.mkdtemp(dir=options.root and options.root / "tmp"))
    home = Path("/", folder.relative_to(options.root or "/"))
    hub, server = Hub({"tiny-Q8_0.gguf": options.model.read_bytes()}), Service(folder, "warmline")
    server.port = web.unused_port()
    try:
        ports = ["--listen", server.port, "--admin-listen", 0]
        server.spawn([*command_for(options.program, home, hub, options.root), *ports])
        web.until(lambda: "warmline is ready" in server.log or not server.alive, "its start", seconds=600)
        assert server.alive and "Installed" in server.log and "downloading" in server.log, server.log
        converse(server)
        server.process.terminate()
        assert server.process.wait(60) == 0
    finally:
        server.kill()
        hub.kill()
        shutil.rmtree(folder)


if __name__ == "__main__":
    main()
