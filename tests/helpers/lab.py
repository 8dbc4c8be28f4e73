"""Real engines and proxies on loopback, in a scratch folder."""

import json
import os
import re
import signal
import subprocess
from pathlib import Path

from tests.helpers import web

ROOT = Path(__file__).parents[2]
WARMLINE = Path(os.environ.get("WARMLINE") or ROOT / "build" / "warmline")
CACHE = Path(os.environ.get("WARMLINE_CACHE") or Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "warmline")
ENGINE = Path(os.environ.get("LLAMA_SERVER") or CACHE / "engine" / "bin" / "llama-server").expanduser()
# An engine without vector instructions reads 32-bit KV about three times as fast as its usual 16-bit KV.
KV_FLAGS = [word for half in "kv" for word in (f"--cache-type-{half}", os.environ.get("WARMLINE_TEST_KV", "f16"))]


class Service:
    def __init__(self, folder, name):
        self.stdout = folder / f"{name}.out"
        self.stderr = folder / f"{name}.err"
        self.process = None
        self.port = 0

    def spawn(self, command, env=None):
        with self.stdout.open("w") as out, self.stderr.open("w") as err:
            self.process = subprocess.Popen([*map(str, command)], stdout=out, stderr=err, env=os.environ | (env or {}))

    @property
    def log(self):
        return self.stderr.read_text(errors="replace")

    @property
    def alive(self):
        return self.process is not None and self.process.poll() is None

    def wait_for(self, condition, what):
        def checked():
            assert self.alive, f"it ended while the test waited for {what}:\n{self.log[-3000:]}"
            return condition()

        return web.until(checked, what)

    def request(self, path, body=None, headers=None, method=None):
        return web.request(self.port, path, body, headers, method)

    def kill(self):
        if self.alive:
            self.process.kill()
            self.process.wait()


class Engine(Service):
    """With `slots` of None it has the engine's own slots, KV layout and RAM cache, unless `args` set them."""

    def __init__(self, folder, model, *, slots=1, context=16384, snapshots=None, exposes_text=True, args=()):
        port = web.unused_port()
        super().__init__(folder, f"engine-{port}")
        self.port, self.model = port, model
        self.url = f"http://127.0.0.1:{port}"
        self.env = {"LLAMA_SERVER_SLOTS_DEBUG": str(int(exposes_text))}
        self.args = ["--host", "127.0.0.1", "--port", port, "--ctx-size", (slots or 1) * context]
        self.args += ["--parallel", slots, "--no-kv-unified", "--cache-ram", 0] if slots else []
        self.args += ["--threads", 1, "--metrics", "--offline", "--no-warmup"]
        # Flash attention rounds differently for each batch size, which would blur the comparison of states.
        self.args += ["--flash-attn", "off", *KV_FLAGS, *(["--slot-save-path", snapshots] if snapshots else []), *args]

    def start(self):
        self.spawn([ENGINE, "--model", self.model, *self.args], self.env)
        self.wait_for(lambda: self.request("/health").status == 200, "the engine to load")
        return self

    def prefilled(self):
        """Prompt tokens evaluated since it started, by its own count."""
        return int(web.sample(self.request("/metrics").text, "llamacpp:prompt_tokens_total"))

    def slots(self):
        return self.request("/slots").json()


class Proxy(Service):
    def __init__(self, folder, name, config):
        super().__init__(folder, name)
        self.file = folder / f"{name}.yaml"
        self.config = {"listen": "127.0.0.1:0", "admin_listen": "127.0.0.1:0", "data_dir": f"{name}-data"} | config
        self.data_dir = folder / self.config["data_dir"]
        self.admin_port = 0
        self.engines = []

    def write_config(self):
        self.file.write_text(json.dumps(self.config, indent=1, default=str))

    def start(self, ready=True, command=None, env=None):
        self.write_config()
        self.spawn(command or [WARMLINE, "serve", "--config", self.file], env)
        ports = self.wait_for(lambda: re.search(r"listening on \S+:(\d+), admin on \S+:(\d+)", self.log), "the ports")
        self.port, self.admin_port = map(int, ports.groups())
        if ready:
            self.wait_for(lambda: self.admin("/readyz").status == 200, "readiness")
        return self

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    def stop(self):
        self.process.send_signal(signal.SIGTERM)
        assert self.process.wait(60) == 0, self.log[-3000:]

    def restart(self, engines_too=False):
        self.stop()
        for engine in self.engines if engines_too else ():
            engine.kill()
            engine.start()
        self.start()

    def chat(self, body, headers=None):
        return self.request("/v1/chat/completions", body, headers)

    def admin(self, path, body=None, headers=None, method=None):
        return web.request(self.admin_port, path, body, headers, method)

    def metric(self, name, **labels):
        return web.sample(self.admin("/metrics").ok().text, f"warmline_{name}", **labels)

    def report(self, answer):
        """The request log's line for this answer."""

        def line():
            lines = self.stdout.read_text().splitlines(keepends=True)
            return next((line for line in lines if answer.headers["X-Request-Id"] in line and line[-1] == "\n"), None)

        return json.loads(self.wait_for(line, "a log line"))

    def settle(self):
        """Returns once no slot is serving or doing idle work, and what was saved is written."""

        def quiet():
            metrics = self.admin("/metrics").text
            busy = any(web.sample(metrics, "warmline_slots", state=state) for state in ("serving", "tending"))
            return not busy and not web.sample(metrics, "warmline_snapshot_staged_bytes")

        self.wait_for(quiet, "idle slots")

    def prefilled(self):
        self.settle()
        return sum(engine.prefilled() for engine in self.engines if engine.alive)


class Lab:
    def __init__(self, folder, models):
        self.folder, self.models = folder, models
        self.snapshots = folder / "kv"
        self.snapshots.mkdir()
        self.services = []

    def adopt(self, service):
        """Anything with a `kill` method, which is called when the test ends."""
        self.services.append(service)
        return service

    def engine(self, model="attention", **options):
        path = self.models(model) if isinstance(model, str) else model
        return self.adopt(Engine(self.folder, path, **{"snapshots": self.snapshots} | options)).start()

    def proxy(self, config, ready=True):
        return self.adopt(Proxy(self.folder, f"proxy-{len(self.services)}", config)).start(ready)

    def before(self, workers, model=None, ready=True, **config):
        """A proxy with one model, "m", in front of workers that have a `url`."""
        config["snapshots"] = {"dir": self.snapshots} | config.get("snapshots", {})
        config["models"] = [{"name": "m", "workers": [worker.url for worker in workers]} | (model or {})]
        proxy = self.proxy(config, ready)
        proxy.engines = [worker for worker in workers if isinstance(worker, Engine)]
        return proxy

    def fleet(self, kind="attention", engines=1, slots=1, model=None, **config):
        return self.before([self.engine(kind, slots=slots) for _ in range(engines)], model, **config)

    def close(self):
        """A proxy that is still running must stop cleanly, which is also when a sanitizer reports."""
        try:
            for service in self.services:
                if isinstance(service, Proxy) and service.alive:
                    service.stop()
        finally:
            for service in self.services:
                service.kill()
