"""A real Valkey, and the two tiers of proxies around it."""

import socket
from types import SimpleNamespace

from tests.helpers import web
from tests.helpers.lab import CACHE, Proxy, Service

VALKEY = (CACHE / "tools" / "bin" / "valkey-server").expanduser()
HOST_KEY = "key-of-front"
# The defaults suit an idle server, and a test machine is seldom one.
PATIENT = {"timeout": "5s", "response_timeout": "5s"}


class Valkey(Service):
    def __init__(self, folder, password=None, tls=None):
        super().__init__(folder, "valkey")
        self.port, self.password = web.unused_port(), password
        self.url, self.flags = f"redis://127.0.0.1:{self.port}", []
        if tls:
            self.tls_port = web.unused_port()
            self.url = f"rediss://127.0.0.1:{self.tls_port}"
            self.flags = ["--tls-port", self.tls_port, "--tls-auth-clients", "no"]
            self.flags += ["--tls-cert-file", tls.certificate, "--tls-key-file", tls.key]

    def start(self):
        assert VALKEY.exists(), "valkey-server is missing: run scripts/install-tools.sh"
        flags = self.flags + (["--requirepass", self.password] if self.password else [])
        self.spawn(
            [VALKEY, "--bind", "127.0.0.1", "--port", self.port, "--save", "", "--dir", self.stdout.parent, *flags]
        )
        self.wait_for(lambda: "PONG" in self.run("PING"), "Valkey")
        return self

    def run(self, *commands):
        """The answers to inline commands, as they come over the wire."""
        lines = [f"AUTH {self.password}"] if self.password else []
        with socket.create_connection(("127.0.0.1", self.port), timeout=60) as connection:
            connection.sendall("".join(f"{line}\r\n" for line in (*lines, *commands, "QUIT")).encode())
            return connection.makefile("rb").read().decode()

    def info(self, section):
        return dict(line.split(":", 1) for line in self.run(f"INFO {section}").splitlines() if ":" in line)

    def calls(self, command):
        """Scripts by which replicas report to each other, at their own pace, are not counted."""
        stats = self.info("commandstats")

        def count(name):
            return int(stats.get(f"cmdstat_{name}", "calls=0").split(",")[0].removeprefix("calls="))

        return count(command) - (count("hgetall") if command == "eval" else 0)


def start_valkey(lab, **options):
    return lab.adopt(Valkey(lab.folder, **options)).start()


def start_host(lab, worker=None, model=None, slots=1, kind="attention", **config):
    """A warmline with a disk of its own, on a port that it keeps, before a real engine or the given worker."""
    folder = lab.folder / f"kv-{len(lab.services)}"
    folder.mkdir()
    worker = worker or lab.engine(kind, slots=slots, context=8192, snapshots=folder)
    tenants = [{"name": "front", "api_key": HOST_KEY, "front": True}]
    config = {"listen": web.unused_port(), "threads": 1, "tenants": tenants, "snapshots": {"dir": folder}} | config
    return lab.before([worker], model, **config)


def start_fronts(lab, workers, count=1, valkey=None, model=None, **config):
    def entry(worker):
        return (
            {"url": worker.url, "engine": "warmline", "api_key": HOST_KEY} if isinstance(worker, Proxy) else worker.url
        )

    config["models"] = [{"name": "m", "workers": [entry(worker) for worker in workers]} | (model or {})]
    if valkey:
        config["cluster"] = {"valkey": valkey.url} | PATIENT | config.get("cluster", {})
    fronts = [lab.proxy({"threads": 1} | config, ready=False) for _ in range(count)]
    for front in fronts:
        front.wait_for(lambda front=front: front.admin("/readyz").status == 200, "readiness")
    return fronts


def through(front, hosts):
    """For Agent.turn: it talks to the front, and counts what the hosts' engines prefill."""
    return SimpleNamespace(chat=front.chat, prefilled=lambda: sum(host.prefilled() for host in hosts if host.alive))


def await_valkey(fronts, up):
    for front in fronts:
        front.wait_for(lambda front=front: front.metric("valkey_up") == up, "its view of Valkey")


def name_of(worker):
    return f"127.0.0.1:{worker.port}"
