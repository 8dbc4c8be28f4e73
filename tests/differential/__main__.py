"""Sends random conversations to a real engine alone and through warmline, with each chat template, and compares them.

With no TEMPLATE it takes those of the current engine, which scripts/test-current-engine.sh leaves in the cache.
LLAMA_SERVER and WARMLINE name the programs. The status is 1 if anything differs that the manual does not list.
"""

import argparse
import dataclasses
import json
import sys
import time
from collections import Counter
from pathlib import Path

from tests.bench.scratch import scratch_lab
from tests.differential import trial
from tests.helpers.lab import CACHE

TEMPLATES = (CACHE / "current-engine" / "llama.cpp" / "models" / "templates").expanduser()
# The counts that tell how much of warmline a template exercised.
COVERAGE = {
    "replies: equal": "a reply that was compared",
    "replies with calls": "calls that the engine parsed",
    "live turns after calls": "a live turn after calls",
    "live turns after an answer": "a live turn after an answer",
}


def parse_arguments():
    parser = argparse.ArgumentParser("python -m tests.differential", description=__doc__)
    parser.add_argument("templates", nargs="*", type=Path, default=[TEMPLATES], metavar="TEMPLATE", help="or a folder")
    parser.add_argument("--seeds", type=lambda text: [*map(int, text.split(","))], default=[1], help="such as 1,2,3")
    for name, default in dataclasses.asdict(trial.Plan()).items():
        what = "in each conversation" if name == "turns" else "conversations for each template and seed"
        parser.add_argument(f"--{name}", type=int, default=default, help=f"{what} ({default})")
    parser.add_argument("--save", type=Path, help="a file that gets a JSON line for each finding, with its requests")
    return parser.parse_args()


def print_counts(title, counts):
    print(f"\n{title}")
    for name, count in sorted(counts.items()) or [("none", "")]:
        print(f"{count:>9}  {name}")


def report(findings, replay, file):
    for finding in findings:
        print(f"  {finding.kind}: {finding.where}")
        print(f"    alone:    {finding.alone!r:.300}\n    warmline: {finding.served!r:.300}")
        if file:
            with file.open("a") as out:
                print(json.dumps({"replay": replay} | dataclasses.asdict(finding)), file=out)
    if findings:
        print(f"  replay: {replay}")


def main():
    options = parse_arguments()
    sizes = {field.name: getattr(options, field.name) for field in dataclasses.fields(trial.Plan)}
    flags = " ".join(f"--{name} {size}" for name, size in sizes.items())
    files = [file for path in options.templates for file in (sorted(path.glob("*.jinja")) if path.is_dir() else [path])]
    if not files or not all(map(Path.is_file, files)):
        sys.exit(f"No templates at {', '.join(map(str, options.templates))}")
    if options.save:
        options.save.write_text("")
    counts, kinds, coverage = Counter(), Counter(), {}
    for file, seed in ((file, seed) for file in files for seed in options.seeds):
        start = time.monotonic()
        try:
            with scratch_lab() as lab:
                tally = trial.run(lab, file.read_text(encoding="utf-8"), seed, trial.Plan(**sizes))
        except trial.UnloadableTemplateError:
            print(f"{file.stem}: the engine does not start with it", flush=True)
            coverage.setdefault("that the engine does not start with", set()).add(file)
            continue
        counts += tally.counts
        kinds.update(finding.kind for finding in tally.findings)
        for name in COVERAGE:
            if tally.counts[name]:
                coverage.setdefault(f"with {COVERAGE[name]}", set()).add(file)
        print(
            f"{file.stem}, seed {seed}: {tally.counts['replies: equal']} equal replies, "
            f"{tally.counts['replies with calls']} with calls, "
            f"{tally.counts['live turns after calls']} live turns after calls, "
            f"{len(tally.findings)} findings, {time.monotonic() - start:.1f} s"
        )
        report(tally.findings, f"python -m tests.differential {file} --seeds {seed} {flags}", options.save)
        sys.stdout.flush()
    print_counts(f"Of {len(files)} templates", {name: len(covered) for name, covered in coverage.items()})
    print_counts("Turns", counts)
    print_counts("Findings", kinds)
    return 1 if kinds or not counts["replies: equal"] else 0


if __name__ == "__main__":
    sys.exit(main())
