"""What the proxy adds to a warm turn on a 600 KB transcript. Usage: python -m tests.bench.warm_turn

The time runs from the request's last byte to its being sent on, with every call to the engine in between. The worker's
other slot decodes all the while.
"""

import itertools
import json
import random
import threading
import time

from tests.bench.scratch import scratch_lab, seconds_for, spread
from tests.helpers import web
from tests.helpers.agent import Agent

WORDS = [" " + "".join(letters) for letters in itertools.product("abcdefgh", repeat=2)]  # a token each


def keep_busy(proxy, done):
    body = Agent("busy", 50, tools=()).body(ignore_eos=True, max_tokens=200_000, stream=True)
    connection = web.begin(proxy.port, "/v1/chat/completions", body, timeout=900)
    for _ in connection.getresponse():
        if done.is_set():
            break
    connection.close()


def turn(proxy, agent, text):
    body = json.dumps(agent.body()).encode()
    answer = web.finish(web.begin(proxy.port, "/v1/chat/completions", body, timeout=900)).ok()
    agent.hear(answer.json()["choices"][0]["message"], text)
    return answer


def main():
    rng = random.Random(1)

    def text(size):
        return "".join(rng.choices(WORDS, k=size // 3)).strip()

    with scratch_lab() as lab:
        engine = lab.engine(lab.models("recurrent", joins_letters=True), slots=2, context=1 << 18)
        proxy, agent = lab.before([engine], snapshots={"enabled": False}), Agent("long", system=text(8000))
        for _ in range(100):
            call = {
                "id": f"call{len(agent.messages)}",
                "type": "function",
                "function": {"name": "read", "arguments": "{}"},
            }
            agent.hear({"role": "assistant", "content": text(200), "tool_calls": [call]}, text(5600))
        report = proxy.report(turn(proxy, agent, text(2000)))
        print(f"{len(json.dumps(agent.body())) // 1000} KB, {report['prompt_tokens']} tokens")

        done = threading.Event()
        busy = threading.Thread(target=keep_busy, args=(proxy, done))
        busy.start()
        for pause in (0.5, 0):
            answers = []
            for _ in range(15):
                time.sleep(pause)
                answers.append(turn(proxy, agent, text(2000)))
            reports = [proxy.report(answer) for answer in answers]
            assert busy.is_alive()
            assert all(report["spliced"] and "miss" not in report for report in reports)
            added = [report["overhead_ms"] + report["queue_ms"] + report["prepare_ms"] for report in reports]
            first_token = [report["first_token_ms"] for report in reports]
            print(f"client pauses {pause} s: adds {spread(added)} ms to a first token of {spread(first_token, 0)} ms")
            for part in ("overhead_ms", "queue_ms", "prepare_ms"):
                print(f"  {part}: {spread([report[part] for report in reports])}")
        print(f"the engine's /slots alone: {spread([seconds_for(engine.slots) * 1000 for _ in range(15)])} ms")
        done.set()
        busy.join()


if __name__ == "__main__":
    main()
