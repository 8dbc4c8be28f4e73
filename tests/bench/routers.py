"""Every router that the benchmarks compare, warmline included, by name."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

from tests.bench import peers
from tests.bench.scratch import scratch_lab
from tests.helpers.lab import Proxy, Service


@contextlib.contextmanager
def warmline(workers: Sequence[str], **config: object) -> Iterator[Proxy]:
    with scratch_lab() as lab:
        model = {"name": "m", "workers": [{"url": url, "engine": "openai"} for url in workers]}
        yield lab.proxy({"models": [model], **config})


CACHE_AWARE_PEERS = {"smg": peers.smg, "vllm-router": peers.vllm_router, "litellm": peers.litellm}
ROUTERS: dict[str, Callable[[Sequence[str]], contextlib.AbstractContextManager[Service]]] = {
    "nginx": peers.nginx,
    "warmline": warmline,
    **CACHE_AWARE_PEERS,
}
