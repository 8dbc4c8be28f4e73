"""Runs a Compose project's services as plain processes on loopback.

Commands, variables, mounts, health checks and the order all come from the project. Only paths and addresses are
rewritten: a mount becomes a scratch folder, and each service's port a free one.
"""

import re
import shutil
import signal
import subprocess
from collections import defaultdict
from graphlib import TopologicalSorter
from pathlib import Path

from tests.deploy.tools import tool
from tests.helpers import web
from tests.helpers.lab import ENGINE, WARMLINE, Service

PATH = re.compile(r"(?<![\w/:.$}])/(?:etc|var|models|keys|kv|prometheus)\b[\w/.-]*")
ADDRESS = re.compile(r"\b(0\.0\.0\.0|127\.0\.0\.1|[a-z][\w-]*):(\d{4})\b")


class NativeStack:
    def __init__(self, lab, project, left_out=()):
        self.lab = lab
        self.specs = {name: spec for name, spec in project["services"].items() if name not in left_out}
        self.ports = defaultdict(web.unused_port)  # by (service, its own port)
        self.services = {}
        self.localized = set()  # config files that were rewritten
        self.mounts = {name: {} for name in self.specs}
        for name in self.specs:
            self.mount(name)

    def volume(self, name):
        folder = self.lab.folder / "volumes" / name
        folder.mkdir(parents=True, exist_ok=True)
        return folder

    def mount(self, name):
        root = self.lab.folder / name
        for mount in self.specs[name]["volumes"]:
            if mount["type"] == "volume":
                self.mounts[name][mount["target"]] = self.volume(mount["source"])
                continue
            source, copy = Path(mount["source"]), root / mount["target"].lstrip("/")
            copy.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copy)(source, copy)
            self.mounts[name][mount["target"]] = copy

    def localize(self, name, text):
        def path(match):
            targets = [target for target in self.mounts[name] if Path(match[0]).is_relative_to(target)]
            assert targets, f"{name} uses {match[0]}, which it does not mount"
            target = max(targets, key=len)
            local = self.mounts[name][target] / Path(match[0]).relative_to(target)
            if local.suffix in (".yml", ".yaml") and local not in self.localized:
                self.localized.add(local)
                local.write_text(self.localize(name, local.read_text()))
            return str(local)

        def address(match):
            owner = name if match[1][0].isdigit() else match[1]
            assert owner in self.specs, f"{name} calls {owner}, which is no service"
            return f"127.0.0.1:{self.ports[owner, int(match[2])]}"

        return ADDRESS.sub(address, PATH.sub(path, text))

    def command(self, name):
        spec = self.specs[name]
        words = [self.localize(name, word) for word in (spec.get("entrypoint") or []) + spec["command"]]
        if spec.get("build", {}).get("target") == "engine":
            host, port = words.index("--host") + 1, words.index("--port") + 1
            assert words[host] == "0.0.0.0", "other containers could not reach it"
            words[host], words[port] = "127.0.0.1", self.ports[name, int(words[port])]
            return [ENGINE, *words]
        if spec.get("image", "").startswith("prom/prometheus"):
            return [tool("prometheus"), *words]
        return [WARMLINE if word == "warmline" else word for word in words]

    def order(self):
        graph = {name: spec.get("depends_on", {}) for name, spec in self.specs.items()}
        return list(TopologicalSorter(graph).static_order())

    def await_condition(self, name, condition):
        service = self.services[name]
        if condition == "service_completed_successfully":
            assert service.process.wait(60) == 0, service.log
        elif condition == "service_healthy":
            check = [self.localize(name, word) for word in self.specs[name]["healthcheck"]["test"][1:]]
            service.wait_for(lambda: subprocess.run(check, capture_output=True).returncode == 0, f"{name}'s health")

    def up(self):
        for name in self.order():
            spec = self.specs[name]
            for needed, how in spec.get("depends_on", {}).items():
                self.await_condition(needed, how["condition"])
            service = self.services[name] = self.lab.adopt(Service(self.lab.folder, name))
            service.spawn(self.command(name), spec.get("environment"))
            if spec.get("ports"):
                service.port = self.ports[name, spec["ports"][0]["target"]]

    def down(self):
        for name in reversed(self.order()):
            service = self.services[name]
            service.process.send_signal(signal.SIGTERM)
            assert service.process.wait(60) == 0, service.log[-3000:]
