"""Real vLLM, SGLang, LMCache and mlx-lm on the CPU, as scripts/test-batching-engines.sh installs them."""

import contextlib
import functools
import itertools
import json
import os
import signal
import socket
import tempfile
from pathlib import Path

from tests.bench.daemon import Daemon
from tests.helpers import web
from tests.helpers.lab import CACHE
from tests.models import checkpoint, real, scripted

INSTALLED = CACHE.expanduser() / "batching"
CONTEXT, BLOCK, CHUNK = 8192, 32, 128
PORTS = itertools.count(21000)
# As Qwen3.5's does, it takes a system message only at the top.
TEMPLATE = (
    '{%- for m in messages[1:] if m.role == "system" -%}'
    '{{- raise_exception("System message must be at the beginning.") -}}{%- endfor -%}\n' + scripted.TEMPLATE
)


def port_range(count):
    """The first of `count` free ports in a row, below those that the system hands out."""
    return [next(PORTS) for _ in range(count)][0]  # noqa: RUF015 (all are taken)


@functools.cache
def scripted_model():
    """Engines transfer KV only if their models have the same path."""
    return checkpoint.write(INSTALLED / "model", TEMPLATE)


class Engine(Daemon):
    def __init__(self, model=None):
        assert [name for _, name in socket.if_nameindex() if name.startswith(("e", "w"))] == [], "not isolated"
        self.folder = tempfile.TemporaryDirectory()
        super().__init__(Path(self.folder.name))
        self.model = model or scripted_model()
        self.events, self.replay = port_range(4), port_range(4)
        self.name = f"127.0.0.1:{self.port}"
        self.env = {"PATH": f"{INSTALLED}/venv/bin:/usr/bin:/bin", "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        self.env |= dict.fromkeys(("DO_NOT_TRACK", "HF_HUB_OFFLINE", "TORCHDYNAMO_DISABLE"), "1")
        self.command = []

    def launch(self):
        self.start(self.command, self.env)
        return self

    def ready(self):
        def answers():
            assert self.alive, self.log[-5000:]
            return self.request("/v1/models").status == 200

        web.until(answers, "the engine to load", 600)
        return self

    def signal_cores(self, number):
        """Signals the processes that compute, and not the one that serves the API."""
        children = Path(f"/proc/{self.process.pid}/task").glob("*/children")
        for pid in [int(pid) for listed in children for pid in listed.read_text().split()]:
            os.kill(pid, number)

    @contextlib.contextmanager
    def core_stopped(self):
        self.signal_cores(signal.SIGSTOP)
        try:
            yield
        finally:
            self.signal_cores(signal.SIGCONT)

    def chat(self, body, headers=None):
        return self.request("/v1/chat/completions", body, headers)


class Vllm(Engine):
    engine = "vllm"

    def __init__(self, model=None, *, kv_bytes=16 << 20, seats=8, ranks=1, splits=False, parser="qwen3", args=()):
        super().__init__(model)
        events = {"enable_kv_cache_events": True, "endpoint": f"tcp://*:{self.events}", "topic": "kv"}
        events["replay_endpoint"] = f"tcp://127.0.0.1:{self.replay}"
        self.env |= {"VLLM_NO_USAGE_STATS": "1", "VLLM_SERVER_DEV_MODE": "1", "VLLM_HOST_IP": "127.0.0.1"}
        self.env["VLLM_CPU_OMP_THREADS_BIND"] = "nobind"
        self.command = [
            *(INSTALLED / "venv/bin/vllm", "serve", self.model, "--served-model-name", "m"),
            *("--host", "127.0.0.1", "--port", self.port, "--enforce-eager", "--max-model-len", CONTEXT),
            *("--max-num-seqs", seats, "--max-num-batched-tokens", 1024, "--block-size", BLOCK),
            *("--kv-cache-memory-bytes", kv_bytes, "--data-parallel-size", ranks, "--api-server-count", 1),
            *("--enable-prompt-tokens-details", "--kv-events-config", json.dumps(events)),
            *("--enable-auto-tool-choice", "--tool-call-parser", "hermes"),
            *(() if model else ("--dtype", "float32", "--reasoning-parser", parser)),
            *args,
        ]
        if splits:
            transfer = {"kv_connector": "NixlConnector", "kv_role": "kv_both", "kv_buffer_device": "cpu"}
            self.command += ["--kv-transfer-config", json.dumps(transfer)]
            self.env |= {"UCX_TLS": "tcp,self", "UCX_NET_DEVICES": "lo", "VLLM_NIXL_SIDE_CHANNEL_HOST": "127.0.0.1"}
            self.env["VLLM_NIXL_SIDE_CHANNEL_PORT"] = str(port_range(4))

    def metric(self, name, **labels):
        return web.sample(self.request("/metrics").text, f"vllm:{name}", **labels)

    def prefilled(self, **labels):
        """Prompt tokens that it has computed, by its own count."""
        return int(self.metric("prompt_tokens_by_source_total", source="local_compute", **labels))

    def reset_cache(self):
        web.until(lambda: self.request("/reset_prefix_cache", {}).ok().json()["success"], "every block to be free")


class Lmcache(Engine):
    """Servers with the same `store` share what they have written to it."""

    def __init__(self, store):
        super().__init__()
        self.engine_port = port_range(1)
        self.env["PYTHONPATH"] = str(INSTALLED / "lmcache")
        self.command = [
            *(INSTALLED / "venv/bin/python", INSTALLED / "lmcache/bin/lmcache", "server", "--host", "127.0.0.1"),
            *("--port", self.engine_port, "--http-host", "127.0.0.1", "--http-port", self.port, "--l1-size-gb", 0.25),
            *("--no-l1-use-lazy", "--eviction-policy", "LRU", "--chunk-size", CHUNK),
            *("--supported-transfer-mode", "engine_driven"),
            *("--l2-adapter", json.dumps({"type": "fs", "base_path": str(store)})),
        ]

    def ready(self):
        self.wait_for(lambda: self.request("/healthcheck").status == 200, "LMCache to start")
        return self


class VllmWithLmcache(Vllm):
    """With an LMCache server of its own, as on a machine of its own. They start and die together."""

    def __init__(self, store, model=None, **options):
        self.lmcache = Lmcache(store)
        extra = {"host": "tcp://127.0.0.1", "port": self.lmcache.engine_port, "mp_transfer_mode": "engine_driven"}
        transfer = {"kv_connector": "LMCacheMPConnector", "kv_role": "kv_both"}
        transfer["kv_connector_module_path"] = "lmcache.integration.vllm.lmcache_mp_connector"
        transfer["kv_connector_extra_config"] = {f"lmcache.mp.{name}": value for name, value in extra.items()}
        scripted_flags = ("--dtype", "float32", "--reasoning-parser", "qwen3")
        args = (*scripted_flags, "--kv-transfer-config", json.dumps(transfer))
        super().__init__(model or scripted_model(), args=args, **options)
        self.env["PYTHONPATH"] = self.lmcache.env["PYTHONPATH"]

    def launch(self):
        self.lmcache.launch()
        return super().launch()

    def ready(self):
        self.lmcache.ready()
        return super().ready()

    def kill(self):
        super().kill()
        self.lmcache.kill()


class MlxLm(Engine):
    def __init__(self):
        super().__init__()
        self.env |= {"MLX_DISABLE_COMPILE": "1", "HF_HUB_CACHE": str(self.home)}
        self.command = [
            *(INSTALLED / "mlx/bin/python", "-m", "mlx_lm", "server", "--model", self.model),
            *("--host", "127.0.0.1", "--port", self.port),
        ]


def smollm(kv_tokens, args=(), **options):
    """A vLLM with a real model, whose speeds have the usual proportions."""
    bytes_per_token = 23_040
    args = ("--dtype", "bfloat16", "--max-model-len", 3072, *args)
    return Vllm(real.fetch_checkpoint(), kv_bytes=kv_tokens * bytes_per_token, args=args, **options)


class Sglang(Engine):
    engine = "sglang"

    def __init__(self):
        super().__init__()
        events = {"publisher": "zmq", "endpoint": f"tcp://*:{self.events}", "topic": "kv"}
        events["replay_endpoint"] = f"tcp://127.0.0.1:{self.replay}"
        self.env |= {"SGLANG_USE_CPU_ENGINE": "1", "SGLANG_HOST_IP": "127.0.0.1"}
        self.env["PYTHONPATH"] = f"{Path(__file__).with_name('sglang_on_cpu')}:{INSTALLED}/sglang"
        self.command = [
            *(INSTALLED / "venv/bin/python", "-m", "sglang.launch_server", "--model-path", self.model),
            *("--served-model-name", "m", "--host", "127.0.0.1", "--port", self.port, "--device", "cpu"),
            *("--attention-backend", "torch_native", "--sampling-backend", "pytorch", "--dtype", "float32"),
            *("--disable-overlap-schedule", "--skip-server-warmup", "--context-length", CONTEXT),
            *("--max-total-tokens", 2 * CONTEXT, "--max-running-requests", 8, "--page-size", BLOCK),
            *("--enable-cache-report", "--kv-events-config", json.dumps(events)),
            *("--tool-call-parser", "qwen", "--reasoning-parser", "deepseek-r1"),
        ]

    def reset_cache(self):
        web.until(lambda: self.request("/flush_cache", {}).status == 200, "an idle engine")
