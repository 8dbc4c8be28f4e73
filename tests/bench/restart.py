"""First token of a long conversation after a full restart, against cold.

Usage: python -m tests.bench.restart [ARGUMENTS OF llama-server]
"""

import random
import sys
import time

from tests.bench.scratch import drop_from_page_cache, scratch_lab, spread
from tests.helpers import web
from tests.helpers.agent import assemble
from tests.models import real


def timed_turn(proxy, messages, question):
    messages.append({"role": "user", "content": question})
    start = time.perf_counter()
    body = {"messages": messages, "temperature": 0, "max_tokens": 40, "stream": True}
    response = web.begin(proxy.port, "/v1/chat/completions", body, timeout=900).getresponse()
    lines = [next(line for line in response if line.startswith(b"data:"))]
    seconds = time.perf_counter() - start
    answer = web.Answer(response.status, response.headers, b"".join([*lines, response.read()]).decode())
    messages.append({"role": "assistant", "content": assemble(answer.events())["content"]})
    return seconds, proxy.report(answer)


def main():
    rng = random.Random(1)
    goods = ["rope", "salt", "tea", "nails", "wool", "lamp oil"]
    ledger = "\n".join(f"Crate {n} holds {rng.randrange(2, 90)} units of {rng.choice(goods)}." for n in range(490))
    with scratch_lab() as lab:
        engine = lab.engine(real.fetch(), context=8192, args=["--flash-attn", "auto", *sys.argv[1:]])
        proxy, messages = lab.before([engine]), []
        cold, report = timed_turn(proxy, messages, f"{ledger}\n\nIn one word, what is in crate 3?")
        print(f"cold: {cold:.2f} s for {report['prompt_tokens']} tokens")
        for sentences in (4, 7, 0):
            news = "".join(f"Crate {500 + n} has left the yard. " for n in range(sentences))
            warm = []
            for crate in range(3):
                proxy.stop()
                engine.kill()
                drop_from_page_cache(lab.snapshots)
                engine.start()
                proxy.start()
                seconds, report = timed_turn(proxy, messages, f"{news}In one word, what is in crate {crate}?")
                warm.append(seconds)
                new = report["prompt_tokens"] - report["reported_tokens"]
                print(
                    f"{report['cache']}: {seconds:.2f} s for {new} new tokens; {report['prepare_ms']:.0f} ms to restore"
                )
            print(f"after a restart: {spread(warm, 2)} s, {spread([cold / s for s in warm], 0)} times sooner")
        print(f"its snapshots take {proxy.metric('snapshot_bytes') / 2**20:.0f} MiB")


if __name__ == "__main__":
    main()
