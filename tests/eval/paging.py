"""Measures how often paging keeps and recalls the evidence for a question. docs/paging.md has the method."""

import argparse
import itertools
import json
import random
import subprocess
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from statistics import mean
from typing import Any

from tests.eval.paging_corpus import SMALL_TALK, Document, load, stray_messages

SHARES = [0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.7]
FLOORS = [step / 20 for step in range(1, 21)]
NEEDLESS = ["evidence held", "small talk", "stray common word"]
MOST_NEEDLESS = {"evidence held": 0.2, "small talk": 0.05, "stray common word": 0.02}


class Selector:
    def __init__(self, program: Path, reranker: str | None) -> None:
        command = [program, reranker] if reranker else [program]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def __call__(self, document: Document, question: str, following: str = "") -> dict[str, Any]:
        task = {"text": "\n".join(document.lines) + "\n", "question": question, "next": following}
        print(json.dumps(task), file=self.process.stdin, flush=True)
        result = json.loads(self.process.stdout.readline())
        for name in ("kept", "recalled"):
            result[name] = {line for first, end in result[name] for line in range(first, end)}
        return result


def size(document: Document, lines: Iterable[int]) -> int:
    return sum(len(document.lines[line]) + 1 for line in lines)


def fill(document: Document, groups: Iterable[Iterable[int]], budget: int) -> set[int]:
    kept: set[int] = set()
    for group in groups:
        if (budget := budget - size(document, group)) < 0:
            break
        kept.update(group)
    return kept


def baselines(document: Document, budget: int, rng: random.Random) -> tuple[set[int], set[int]]:
    count = len(document.lines)
    ends = ([line, count - 1 - line] for line in range(count // 2))
    blocks = [range(first, min(first + 8, count)) for first in range(0, count, 8)]
    return fill(document, ends, budget), fill(document, rng.sample(blocks, len(blocks)), budget)


def percent(flags: Iterable[float]) -> str:
    values = list(flags)
    return f"{100 * mean(values):.1f}%" if values else "-"


def table(heading: list[str], rows: Iterable[list[object]]) -> None:
    print("\n| " + " | ".join(heading) + " |\n" + "|---" * len(heading) + "|")
    for row in rows:
        print("| " + " | ".join(map(str, row)) + " |")


def report_keeping(select: Selector, documents: list[Document], rng: random.Random) -> None:
    results = defaultdict(list)
    whole = defaultdict(int)
    for document in documents:
        for question in document.questions:
            result = select(document, question.text)
            budget = size(document, result["kept"])
            found = [kept.issuperset(question.evidence) for kept in (result["kept"], *baselines(document, budget, rng))]
            for group in ((question.family, "all"), (question.family, document.kind)):
                if result["signal"]:
                    results[group].append([*found, budget / size(document, range(len(document.lines)))])
                else:
                    whole[group] += 1
    table(
        ["questions", "text", "paged", "served whole", "scorer", "head and tail", "random", "bytes kept"],
        (
            [*key, len(rows), whole[key], *map(percent, zip(*rows, strict=True))]
            for key, rows in sorted(results.items())
        ),
    )


@dataclass
class FollowUp:
    group: str  # a family of questions whose evidence is left out, or one of NEEDLESS
    share: float
    floor: float
    recalled: bool
    found: bool


def at_most(most: int | None, items: list[Any], rng: random.Random) -> list[Any]:
    return items if most is None or len(items) <= most else rng.sample(items, most)


def follow_ups(select: Selector, document: Document, most: int | None, rng: random.Random) -> Iterator[FollowUp]:
    openers = [question.text for question in document.questions if question.family != "paraphrase"]
    asked = [(question.family, question.text, question.evidence) for question in document.questions]
    asked += [("small talk", text, ()) for text in at_most(most, SMALL_TALK, rng)]
    asked += [("stray common word", text, ()) for text in at_most(most, list(stray_messages(document, rng)), rng)]
    for group, text, evidence in asked:
        result = select(document, rng.choice([opener for opener in openers if opener != text]), text)
        held = evidence and result["kept"].issuperset(evidence)
        found = (result["kept"] | result["recalled"]).issuperset(evidence)
        yield FollowUp(
            "evidence held" if held else group, result["share"], result["floor"], bool(result["recalled"]), found
        )


def report_recall(cases: list[FollowUp]) -> None:
    groups = defaultdict(list)
    for case in cases:
        groups[case.group].append(case)
    table(
        ["follow-up", "count", "something recalled", "evidence recalled"],
        (
            [
                name,
                len(group),
                percent(c.recalled for c in group),
                percent(c.found for c in group if name not in NEEDLESS),
            ]
            for name, group in sorted(groups.items(), key=lambda item: (item[0] in NEEDLESS, item[0]))
        ),
    )


def calibrate(cases: list[FollowUp]) -> None:
    """The gate that opens most often for missing evidence, within the limits on opening for nothing."""

    def rate(share: float, floor: float, groups: list[str]) -> float:
        return mean(case.share >= share and case.floor >= floor for case in cases if case.group in groups)

    wanted = ["drawn words", "shared words", "FAQ headings"]
    allowed = [
        (rate(share, floor, wanted), share, floor)
        for share, floor in itertools.product(SHARES, FLOORS)
        if all(rate(share, floor, [group]) <= most for group, most in MOST_NEEDLESS.items())
    ]
    opens, share, floor = max(allowed)
    print(f"\nBest gate: share {share}, floor {floor}. It opens for {opens:.1%} of the missing evidence.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--split", choices=["tune", "test"], default="test")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--program", type=Path, default=Path("build/paging_eval"))
    parser.add_argument("--corpus", type=Path, default=Path.home() / ".cache/warmline/paging-corpus")
    parser.add_argument("--reranker", metavar="URL", help="scores with this server, such as tests/eval/reranker.py")
    parser.add_argument("--sample", type=int, metavar="N", help="questions of each family for each document")
    options = parser.parse_args()
    rng = random.Random(options.seed)
    documents = [document for document in load(options.corpus, options.seed) if document.split == options.split]
    for document in documents if options.sample else ():
        families = sorted({question.family for question in document.questions})
        groups = [[question for question in document.questions if question.family == name] for name in families]
        document.questions = [question for group in groups for question in at_most(options.sample, group, rng)]
    select = Selector(options.program, options.reranker)
    report_keeping(select, documents, rng)
    cases = [case for document in documents for case in follow_ups(select, document, options.sample, rng)]
    report_recall(cases)
    if options.split == "tune":
        calibrate(cases)
    select.process.communicate()


if __name__ == "__main__":
    main()
