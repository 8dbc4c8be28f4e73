"""The Compose project as a user runs it, in a copy of the checkout, with a name and ports of its own."""

import json
import os
import time
from types import SimpleNamespace

from tests.containers import images
from tests.containers.conversations import Conversation
from tests.containers.docker import docker, output, succeeds
from tests.deploy.tools import tool
from tests.helpers import web
from tests.models import scripted

NAME = "warmline-test"
WORKERS = ("worker-1", "worker-2")
KV = os.environ.get("WARMLINE_TEST_KV", "f16")
# Flash attention rounds differently for each batch size, which would blur the comparison of states.
EXACT = {"LLAMA_ARG_FLASH_ATTN": "off", "LLAMA_ARG_CACHE_TYPE_K": KV, "LLAMA_ARG_CACHE_TYPE_V": KV}


def until(condition, what):
    """As web.until, for what takes containers seconds or minutes."""
    return web.until(lambda: time.sleep(0.3) or condition(), what, 300)


def server_at(port):
    return SimpleNamespace(request=lambda *arguments, **options: web.request(port, *arguments, **options))


class Stack:
    def __init__(self, folder):
        self.folder, self.hub = folder, folder / "hub"
        self.ports = {name: web.unused_port() for name in ("API", "ADMIN", "PROMETHEUS", "GRAFANA", "REFERENCE")}
        self.admin, self.prometheus, self.grafana, self.reference = (
            server_at(self.ports[name]) for name in ("ADMIN", "PROMETHEUS", "GRAFANA", "REFERENCE")
        )
        self.settings = {f"{name}_PORT": port for name, port in self.ports.items()}
        self.hub.mkdir()
        for kind in ("hybrid", "attention"):
            scripted.write(self.hub / f"{kind}.gguf", kind)
        package = images.copy_project(folder)
        self.set(WARMLINE_PACKAGE=package, MODEL_URL="file:///hub/hybrid.gguf", LLAMA_ARG_THREADS=1)
        self.override()

    def set(self, **settings):
        self.settings |= settings
        (self.folder / ".env").write_text("".join(f"{name}='{value}'\n" for name, value in self.settings.items()))

    def override(self, **engine_variables):
        hub = {"volumes": ["./hub:/hub:ro"]}
        services = {"prepare": hub} | {name: hub | {"environment": EXACT | engine_variables} for name in WORKERS}
        (self.folder / "docker-compose.override.yml").write_text(json.dumps({"services": services}))

    def start_reference(self):
        """An engine of the workers' image, which warmline never touches."""
        options = [f"--publish=127.0.0.1:{self.ports['REFERENCE']}:8080", f"--volume={self.hub}:/hub:ro"]
        options += [f"--env={name}={value}" for name, value in EXACT.items()]
        flags = "--model /hub/hybrid.gguf --host 0.0.0.0 --port 8080 --ctx-size 16384 --parallel 1 --threads 1"
        docker(
            "run", "--detach", "--init", f"--name={NAME}-reference", *options, f"{NAME}-{WORKERS[0]}", *flags.split()
        )
        until(lambda: self.reference.request("/health").status == 200, "the reference")

    def compose(self, *arguments):
        kept = {name: value for name, value in os.environ.items() if name.startswith(("DOCKER_", "HOME", "PATH"))}
        command = [tool("docker-compose"), f"--project-name={NAME}", *arguments]
        # A stop that takes its whole grace period has hung.
        return output(*command, cwd=self.folder, env=kept, timeout=5400 if arguments[0] == "build" else 300)

    def up(self, *arguments):
        self.compose("up", "--detach", *arguments)
        self.await_workers()

    def remove(self):
        succeeds("rm", "--force", f"{NAME}-reference")
        self.compose("down", "--volumes", "--timeout=0")

    def container(self, service):
        return self.compose("ps", "--all", "--quiet", service)

    def inspect(self, service):
        return json.loads(docker("inspect", self.container(service)))[0]

    def programs(self, service):
        lines = docker("top", self.container(service), "-o", "pid,comm").splitlines()[1:]
        return [line.split()[1] for line in lines]

    def token(self):
        return self.compose("exec", "warmline", "cat", "/keys/admin-token")

    def command(self, *arguments):
        return self.compose("exec", "warmline", "bash", "/etc/warmline/with-keys.sh", "/keys", "warmline", *arguments)

    def ask(self, path, token):
        return self.admin.request(path, headers={"Authorization": f"Bearer {token}"})

    def await_workers(self):
        def are_up():
            answer = self.ask("/api/workers", token)
            return [worker["state"] for worker in answer.ok().json()["workers"]] == ["up"] * len(WORKERS)

        until(lambda: self.admin.request("/healthz").status == 200, "warmline")
        token = self.token()
        until(are_up, "both workers")

    def conversation(self, name):
        url = f"http://127.0.0.1:{self.ports['API']}"
        return Conversation(name, url, fields={"logprobs": True, "top_logprobs": 2}, step=40)
