"""Hosts in network namespaces of their own, on one bridge."""

import contextlib
import itertools
import json
import socket
import subprocess
import urllib.request

from tests.helpers import web
from tests.helpers.cluster import HOST_KEY, start_fronts
from tests.helpers.edge import tenant
from tests.helpers.lab import ENGINE, WARMLINE, Service
from tests.helpers.launching import EXACT

BRIDGE = "10.9.0.1"
LINK = "1gbit"
NUMBERS = itertools.count(2)


def ip(*words, tool="ip"):
    subprocess.run([tool, *map(str, words)], check=True)


class Host(Service):
    """A warmline and its engine, with their own address and folder."""

    def __init__(self, lab, model, slots=2, env=None, flags=(), **settings):
        number = next(NUMBERS)
        self.name, self.address = f"host{number}", f"10.9.0.{number}"
        super().__init__(lab.folder, self.name)
        self.env = env
        self.url, self.inside = f"http://{self.address}:8080", ["ip", "netns", "exec", self.name]
        self.disk, self.engine = lab.folder / self.name, lab.adopt(Service(lab.folder, f"{self.name}-engine"))
        (self.disk / "kv").mkdir(parents=True)
        ip("netns", "add", self.name)
        ip("link", "add", "name", self.name, "type", "veth", "peer", "name", "uplink", "netns", self.name)
        ip("link", "set", self.name, "master", "fabric", "up")
        for step in (f"addr add {self.address}/24 dev uplink", "link set uplink up", "link set lo up"):
            ip("-n", self.name, *step.split())
        self.shape(f"rate {LINK} burst 1mb")
        self.flags = ["-m", model, "--host", "0.0.0.0", "--port", 8001, "-np", slots, "-c", 8192 * slots, *EXACT]
        self.flags += [
            "--no-kv-unified",
            "--cache-ram",
            0,
            "--metrics",
            "--offline",
            "--slot-save-path",
            self.disk / "kv",
        ]
        self.flags += flags
        config = {"listen": "0.0.0.0:8080", "data_dir": ".", "threads": 1, "tenants": [tenant("front", front=True)]}
        config["models"] = [{"name": "m", "workers": ["127.0.0.1:8001"]}]
        (self.disk / "config.yaml").write_text(json.dumps(config | settings))
        lab.adopt(self).start()

    def get(self, port, path):
        with (
            contextlib.suppress(OSError),
            urllib.request.urlopen(f"http://{self.address}:{port}{path}", timeout=5) as r,
        ):
            return r.read().decode()
        return ""

    def start(self):
        self.engine.kill()
        self.engine.spawn([*self.inside, ENGINE, *self.flags], {"LLAMA_SERVER_SLOTS_DEBUG": "1"})
        self.spawn([*self.inside, WARMLINE, "serve", "--config", self.disk / "config.yaml"], self.env)
        self.wait_for(lambda: self.get(8080, "/readyz"), "the host")
        self.probed = self.counted()

    def counted(self):
        return int(web.sample(self.get(8001, "/metrics"), "llamacpp:prompt_tokens_total"))

    def prefilled(self):
        """By its engine's own count, since its probe."""
        return self.counted() - self.probed

    def shape(self, limits):
        for side, device in (([], self.name), (["-n", self.name], "uplink")):
            ip(*side, *f"qdisc replace dev {device} root tbf {limits} latency 50ms".split(), tool="tc")

    def carried(self):
        """Bytes on its link, either way."""
        (link,) = json.loads(subprocess.check_output(["ip", "-s", "-j", "link", "show", self.name]))
        return link["stats64"]["rx"]["bytes"] + link["stats64"]["tx"]["bytes"]

    def link(self, state):
        ip("link", "set", self.name, state)


def front_for(lab, hosts, **config):
    workers = [{"url": host.url, "engine": "warmline", "api_key": HOST_KEY} for host in hosts]
    return start_fronts(lab, [], model={"workers": workers}, **config)[0]


def await_hosts(front, count):
    front.wait_for(lambda: front.metric("worker_up") == count, "the hosts")


def lay_bridge():
    assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "not isolated"
    ip("-t", "tmpfs", "none", "/run", tool="mount")  # in its own mount namespace, for the names of network namespaces
    ip("-t", "tmpfs", "none", "/dev/shm", tool="mount")  # so that what killed hosts leave there goes too
    for step in ("link add name fabric type bridge", f"addr add {BRIDGE}/24 dev fabric", "link set fabric up"):
        ip(*step.split())
