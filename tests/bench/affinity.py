"""Whether each router, as the benchmarks set it up, keeps a conversation on its worker.

Usage: python -m tests.bench.affinity [ROUTER...]

Conversations run side by side and grow by a turn at a time. Each message is text, with or without a `cache_control`
mark on the last one.
"""

import contextlib
import itertools
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from tests.bench.peers import AUTHORIZATION
from tests.bench.routers import ROUTERS
from tests.bench.scratch import print_table
from tests.bench.shapes import text
from tests.bench.streams import stand_in
from tests.helpers.edge import CHAT
from tests.helpers.lab import Service
from tests.helpers.stand_in import Call

CONVERSATIONS, TURNS = 16, 6
MARK = {"cache_control": {"type": "ephemeral"}}


def answer(call: Call) -> None:
    time.sleep(0.1)  # so that new conversations meet busy workers, and spread
    call.reply(content=call.server.worker.name)


def converse(router: Service, marked: bool) -> list[str]:
    """The worker of each turn."""
    rng = random.Random()
    messages = [{"role": "user", "content": text(rng, 8000)}]
    for _ in range(TURNS):
        sent = [*messages[:-1], messages[-1] | MARK] if marked else messages
        reply = (
            router.request(CHAT, {"model": "m", "messages": sent}, AUTHORIZATION).ok().json()["choices"][0]["message"]
        )
        messages += [{"role": "assistant", "content": reply["content"]}, {"role": "user", "content": text(rng, 500)}]
        time.sleep(rng.uniform(0.1, 0.3))
    return [message["content"] for message in messages[1::2]]


def trial(router: Service, marked: bool) -> str:
    with ThreadPoolExecutor(CONVERSATIONS) as pool:
        paths = list(pool.map(lambda _: converse(router, marked), range(CONVERSATIONS)))
    stayed = [first == second for path in paths for first, second in itertools.pairwise(path)]
    return f"{sum(stayed)} of {len(stayed)}, on {len({path[0] for path in paths})} workers"


def main() -> None:
    rows = []
    with contextlib.ExitStack() as stack:
        workers = [stand_in(stack, answer).url for _ in range(2)]
        for name in sys.argv[1:] or ROUTERS:
            with ROUTERS[name](workers) as router:
                rows.append([name, trial(router, marked=False), trial(router, marked=True)])
    print_table(["turns that stayed on their worker", "plain", "with `cache_control`"], rows)


if __name__ == "__main__":
    main()
