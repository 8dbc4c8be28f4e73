"""The routers that warmline is compared with.

Each is a context manager that takes the workers' URLs, installs the router if need be, and yields it, with its `url`
and `port`, once it can route to every worker. Requests name the model as the workers' /v1/models does.
"""

import contextlib
import json
import secrets
from collections.abc import Iterator, Sequence

from tests.bench.daemon import Daemon, install, scratch_daemon
from tests.bench.nginx import proxy as nginx
from tests.helpers import web

__all__ = ["AUTHORIZATION", "litellm", "nginx", "smg", "vllm_router"]

# LiteLLM needs a key. The others ignore it, and get it only so that every router reads the same request.
KEY = f"sk-{secrets.token_hex(32)}"
AUTHORIZATION = {"Authorization": f"Bearer {KEY}"}
OFFLINE = {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1", "DO_NOT_TRACK": "1"}
TREE_CHARACTERS = 1 << 30  # so that no benchmark's conversations are evicted while it still continues them


def cache_aware_flags(daemon: Daemon, workers: Sequence[str]) -> list[object]:
    """SMG and vllm-router have one ancestor, and share these."""
    return [
        *("--host", "127.0.0.1", "--port", daemon.port),
        *("--prometheus-host", "127.0.0.1", "--prometheus-port", web.unused_port()),
        *("--policy", "cache_aware", "--max-tree-size", TREE_CHARACTERS),
        *("--worker-startup-check-interval", 1, "--worker-urls", *workers),
    ]


@contextlib.contextmanager
def smg(workers: Sequence[str], flags: Sequence[object] = ()) -> Iterator[Daemon]:
    """It keeps a radix tree of the messages' text and reasoning, without tool calls."""
    program = install("smg") / "smg" / "bin" / "smg"
    with scratch_daemon() as daemon:
        quiet = ["--log-level", "error", "--disable-tokenizer-autoload", "--history-backend", "none"]
        # The first would send a share of the hits elsewhere for a minute. The second would take a worker whose prefill
        # is slow for a stuck one.
        sticky = ["--worker-warmup-secs", 0, "--worker-warmup-divert-every", 0, "--worker-wedge-secs", 900]
        daemon.start([program, "launch", *cache_aware_flags(daemon, workers), *quiet, *sticky, *flags], OFFLINE)

        def models() -> list[str]:
            return [
                worker["model_id"] for worker in daemon.request("/workers").json()["workers"] if worker["is_healthy"]
            ]

        daemon.wait_for(lambda: len(models()) == len(workers), "SMG to register the workers")
        assert len(set(models())) == 1, f"SMG would use only some workers, which call their models {models()}"
        yield daemon


@contextlib.contextmanager
def vllm_router(workers: Sequence[str], flags: Sequence[object] = ()) -> Iterator[Daemon]:
    """It posts each request to every worker's /v1/chat/completions/render, and keeps a radix tree of the tokens that
    come back. Before workers without that route, llama-server among them, it only balances load."""
    program = install("vllm-router") / "vllm-router" / "bin" / "vllm-router"
    with scratch_daemon() as daemon:
        daemon.start([program, *cache_aware_flags(daemon, workers), "--log-level", "error", *flags], OFFLINE)
        daemon.wait_for(lambda: daemon.request("/health").status == 200, "vllm-router to find the workers")
        yield daemon


@contextlib.contextmanager
def litellm(workers: Sequence[str], model: str = "m") -> Iterator[Daemon]:
    """It hashes the messages up to a `cache_control` mark. A request without one goes to a random worker."""
    program = install("litellm") / "litellm" / "bin" / "litellm"
    deployments = [{"model": f"openai/{model}", "api_base": f"{url}/v1", "api_key": "none"} for url in workers]
    config = {
        "model_list": [{"model_name": model, "litellm_params": deployment} for deployment in deployments],
        "router_settings": {"optional_pre_call_checks": ["prompt_caching"]},
        "general_settings": {"master_key": KEY, "disable_spend_logs": True},
    }
    env = {"LITELLM_LOG": "ERROR", "LITELLM_MODE": "PRODUCTION", "LITELLM_TELEMETRY_DISABLED": "True"}
    downloads = ("MODEL_COST_MAP", "ANTHROPIC_BETA_HEADERS", "AUTOROUTER_PRESETS", "BLOG_POSTS", "POLICY_TEMPLATES")
    env |= {f"LITELLM_LOCAL_{name}": "True" for name in downloads}
    with scratch_daemon() as daemon:
        (daemon.home / "config.yaml").write_text(json.dumps(config))
        daemon.start([program, "--host", "127.0.0.1", "--port", daemon.port, "--config", "config.yaml"], OFFLINE | env)
        daemon.wait_for(lambda: daemon.request("/health/readiness").status == 200, "LiteLLM to start")
        yield daemon
