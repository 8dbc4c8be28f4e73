"""The CPU time that a front and Valkey spend on a turn. Usage: python -m tests.bench.cluster_cost [OPTIONS]

Workers are stand-ins on loopback, and the times are the kernel's count for each process. It needs Linux.
"""

import argparse
import json
import time

from tests.bench.scratch import scratch_lab, spread
from tests.helpers.agent import Agent, filler
from tests.helpers.cluster import start_fronts, start_valkey
from tests.helpers.stand_in import Call, StandIn, chunk
from tests.stress import process

ROUNDS, TURNS, TOKENS = 5, 40, 500


class AnyWorker(Call):
    """Answers for every worker, each under a path of its own."""

    def do_GET(self):  # noqa: N802
        _, name, path = self.path.split("/", 2)
        self.server.worker.checks += 1
        status = {"host": name, "process": name, "models": [{"id": "m", "load": 0, "capacity": 32}]}
        self.send_json(status if path == "v1/warmline/host" else {"data": [{"id": "m"}]})


class Workers(StandIn):
    handler = AnyWorker
    checks = 0


def answer(call):
    call.server.worker.calls.clear()
    call.open_stream()
    for _ in range(call.body["max_tokens"]):
        call.send_event(chunk({"content": " word"}))
        time.sleep(0.002)  # so that each token is a read of its own, as it is from an engine
    call.end_stream()


def cpu_us(service):
    return 1e6 * process.cpu_seconds(service.process.pid)


def cost(services, act):
    """Each service's microseconds for each unit of work that `act` counts, less what it spends when idle."""
    rounds = []
    for _ in range(ROUNDS):
        start, before = time.monotonic(), [cpu_us(service) for service in services]
        units = act()
        took, after = time.monotonic() - start, [cpu_us(service) for service in services]
        time.sleep(took)
        rested = [cpu_us(service) for service in services]
        rounds.append([((b - a) - (c - b)) / units for a, b, c in zip(before, after, rested, strict=True)])
    return " and ".join(spread(column, 0) for column in zip(*rounds, strict=True))


def converse(front, agent, turns, tokens):
    for _ in range(turns):
        front.chat(agent.body(stream=True, max_tokens=tokens)).ok()
        agent.hear({"role": "assistant", "content": " word" * tokens})
    return turns * tokens


def long_agent(kilobytes):
    agent = Agent(str(kilobytes), replay=None, step=20)
    for number in range(kilobytes // 4):
        agent.hear({"role": "assistant", "content": filler(200, number)}, filler(3800, number))
    return agent


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=125)
    parser.add_argument("--engine", default="warmline", help="openai makes the proxy keep each history itself")
    parser.add_argument("--valkey", action="store_true")
    options = parser.parse_args()

    with scratch_lab() as lab:
        server = lab.adopt(Workers(answer))
        server.server.socket.listen(4096)
        workers = [{"url": f"{server.url}/{number}", "engine": options.engine} for number in range(options.workers)]
        valkey = start_valkey(lab) if options.valkey else None
        (front,) = start_fronts(lab, [], 1, valkey, {"workers": workers}, timeouts={"health_interval": "1h"})
        services = [front, valkey] if valkey else [front]
        print("Microseconds of the front" + (" and of Valkey:" if valkey else ":"))
        for kilobytes in (4, 400):
            agent = long_agent(kilobytes)
            converse(front, agent, 1, 1)
            size = len(json.dumps(agent.body())) // 1000
            print(f"  a turn of {size} KB: {cost(services, lambda agent=agent: converse(front, agent, TURNS, 1))}")
        print(f"  a streamed token: {cost(services, lambda: converse(front, long_agent(4), 1, TOKENS))}")
        if valkey:
            used, keys = int(valkey.info("memory")["used_memory"]), int(valkey.run("DBSIZE").split()[0][1:])
            converse(front, long_agent(8), 200, 1)
            keys = int(valkey.run("DBSIZE").split()[0][1:]) - keys
            print(f"Valkey holds {(int(valkey.info('memory')['used_memory']) - used) // keys} bytes a turn")
        front.stop()

        (front,) = start_fronts(lab, [], model={"workers": workers})
        checks, before = server.checks, cpu_us(front)
        front.wait_for(lambda: server.checks >= checks + ROUNDS * len(workers), "health checks")
        print(f"A health check, with all idle work: {(cpu_us(front) - before) / (server.checks - checks):.0f}")


if __name__ == "__main__":
    main()
