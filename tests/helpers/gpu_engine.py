"""A real engine on the CPU that lists GPUs, and tells of their memory in the words of a CUDA build."""

import itertools
import json
import os
import sys
from pathlib import Path

from tests.helpers.lab import ENGINE, ROOT


class GpuEngine:
    """Whatever model it is given takes `weights` MiB, and as much KV as Llama 3.1 8B."""

    def __init__(self, folder, cards, weights):
        self.folder, self.binary = folder, folder / "gpu-engine"
        self.weights = weights
        self.set_free(cards)
        self.binary.write_text(f'#!/bin/sh\nPYTHONPATH={ROOT} exec {sys.executable} -m {__name__} {folder} "$@"\n')
        self.binary.chmod(0o700)

    def set_free(self, cards):
        (self.folder / "gpus.json").write_text(json.dumps({"cards": cards, "weights": self.weights}))

    def starts(self):
        """The slots, the context of each, and the devices of every start so far."""
        return [tuple(json.loads(line)) for line in (self.folder / "starts").read_text().splitlines()]


def main(folder, args):
    machine = json.loads((folder / "gpus.json").read_text())
    cards = {f"CUDA{number}": free for number, free in enumerate(machine["cards"])}
    if args == ["--list-devices"]:
        print("Available devices:")
        for name, free in cards.items():
            print(f"  {name}: NVIDIA GeForce ({free + 500} MiB, {free} MiB free)")
        return
    slots, tokens, devices = (args[args.index(flag) + 1] for flag in ("-np", "-c", "--device"))
    with (folder / "starts").open("a") as starts:
        print(json.dumps([int(slots), int(tokens) // int(slots), devices]), file=starts)
    used, free = machine["weights"] + int(tokens) // 8, sum(cards[name] for name in devices.split(","))
    level = dict(itertools.pairwise(args)).get("-lv", os.environ.pop("LLAMA_ARG_LOG_VERBOSITY", None))
    if level == "4" and "--log-disable" not in args:
        line = f"projected to use {used} MiB of device memory vs. {free} MiB of free device memory"
        print(f"0.00.249.125 I common_params_fit_impl: {line}", flush=True)
    os.execv(ENGINE, [ENGINE, *("none" if word == devices else word for word in args)])


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
