"""A return to a long conversation after a model swap, beside llama-server's router mode.

Usage: python -m tests.bench.swap
Two conversations take turns on two copies of one model, and only one copy is loaded at a time.
"""

import random
import shutil
import statistics
import time

from tests.bench.scratch import print_table, scratch_lab, spread
from tests.helpers import web
from tests.helpers.agent import assemble
from tests.helpers.lab import ENGINE, Engine
from tests.helpers.launching import launched, launching
from tests.models import real

ROUNDS = 5
CONTEXT = 8192
PAUSE_S = 1  # between turns, as a person who changes models would make


def opening(seed):
    rng = random.Random(seed)
    goods = ["rope", "salt", "tea", "nails", "wool", "lamp oil"]
    ledger = "\n".join(f"Crate {n} holds {rng.randrange(2, 90)} units of {rng.choice(goods)}." for n in range(270))
    return [{"role": "system", "content": ledger}]


def timed_turn(server, model, messages):
    """Seconds to the first token, and the tokens that were prefilled."""
    time.sleep(PAUSE_S)
    messages.append({"role": "user", "content": f"In one word, what is in crate {len(messages)}?"})
    body = {"model": model, "messages": messages, "temperature": 0, "max_tokens": 40, "stream": True}
    start = time.perf_counter()
    response = web.begin(server.port, "/v1/chat/completions", body, timeout=900).getresponse()
    first = next(line for line in response if line.startswith(b"data:"))
    seconds = time.perf_counter() - start
    events = web.Answer(response.status, response.headers, (first + response.read()).decode()).ok().events()
    messages.append({"role": "assistant", "content": assemble(events)["content"]})
    return seconds, events[-1]["timings"]["prompt_n"]


def alternate(server):
    """The turns that come after a swap, and those that follow them on the same model."""
    chats, swapped, stayed = {"a": opening(1), "b": opening(2)}, [], []
    for name, messages in chats.items():
        timed_turn(server, name, messages)
    for _ in range(ROUNDS):
        for name, messages in chats.items():
            swapped.append(timed_turn(server, name, messages))
            stayed.append(timed_turn(server, name, messages))
    return swapped, stayed


def engine_alone(lab, model, args):
    """Seconds to start, and to restore the conversation."""
    engine, starts, restores = lab.adopt(Engine(lab.folder, model)), [], []
    command = [ENGINE, "-m", model, "--port", engine.port, "--slot-save-path", lab.snapshots, *args]
    for round_ in range(2 * ROUNDS + 1):
        start = time.perf_counter()
        engine.spawn(command)
        engine.wait_for(lambda: engine.request("/health").status == 200, "the engine")
        starts.append(time.perf_counter() - start)
        if round_ == 0:
            timed_turn(engine, "a", opening(1))
        start = time.perf_counter()
        engine.request(f"/slots/0?action={'restore' if round_ else 'save'}", {"filename": "own.bin"}).ok()
        restores.append(time.perf_counter() - start)
        engine.kill()
    return starts[1:], restores[1:]


def main():
    with scratch_lab() as lab:
        folder = lab.folder / "models"
        folder.mkdir()
        files = {name: shutil.copy(real.fetch(), folder / f"{name}.gguf") for name in "ab"}
        args = ["-c", CONTEXT, "-np", 1, "--offline"]
        starts, restores = engine_alone(lab, files["a"], args)

        models = [launched(name, file, context=CONTEXT, args=[]) for name, file in files.items()]
        results = {}
        for name, save_idle in (("warmline", "2m"), ("warmline, with the other conversation saved already", "200ms")):
            proxy = launching(lab, models, loading={"max_models": 1}, snapshots={"save_idle": save_idle})
            results[name] = alternate(proxy)
            proxy.stop()
        router = lab.adopt(Engine(lab.folder, None))
        command = [ENGINE, "--models-dir", folder, "--models-max", 1, "--port", router.port, *args]
        router.spawn(command, {"HOME": str(lab.folder), "LLAMA_CACHE": str(lab.folder)})
        router.wait_for(lambda: router.request("/health").status == 200, "the router")
        results["router mode"] = alternate(router)
        router.process.terminate()
        router.process.wait()

        print(f"the engine alone starts in {spread(starts, 3)} s, and restores in {spread(restores, 3)} s")
        floor, rows = statistics.median(starts) + statistics.median(restores), []
        for name, (swapped, stayed) in results.items():
            (seconds, tokens), warm = zip(*swapped, strict=True), [turn[0] for turn in stayed]
            ratio = (statistics.median(seconds) - statistics.median(warm)) / floor
            rows.append([name, spread(seconds, 2), spread(tokens, 0), spread(warm, 2), f"{ratio:.2f}"])
        print_table(["", "first token after a swap, s", "tokens prefilled", "without a swap, s", "swap's cost"], rows)


if __name__ == "__main__":
    main()
