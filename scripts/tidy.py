"""Runs clang-tidy from the project's root, skipping each source file that passed before with the same inputs.

Most of its time goes to the headers of libraries. So sources that are compiled alike are first checked as one file, and
one by one only if that fails.
"""

import argparse
import hashlib
import json
import re
import shlex
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache
from itertools import takewhile
from pathlib import Path

INCLUDE = re.compile(rb'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)
# The compile commands are GCC's, and its warnings are the build's business.
TIDY_FLAGS = ("--quiet", "--extra-arg=-w", "--extra-arg=-Wno-unknown-warning-option")
BATCH_SIZE = 40
# readability-duplicate-include forgets the includes that it has seen at any #undef.
BETWEEN_SOURCES = b"\n#undef NEXT_SOURCE\n"


@cache
def direct_includes(file: Path, root: Path) -> frozenset[Path]:
    names = [name.decode() for name in INCLUDE.findall(file.read_bytes())]
    candidates = (folder / name for name in names for folder in (file.parent, root))
    return frozenset(path.resolve() for path in candidates if path.is_file())


def inputs_of(source: Path, root: Path) -> set[Path]:
    """The source, and the project's headers that it reaches."""
    found, pending = {source}, [source]
    while pending:
        fresh = direct_includes(pending.pop(), root) - found
        found |= fresh
        pending.extend(fresh)
    return found


@dataclass(frozen=True)
class Tidy:
    program: str
    version: str
    root: Path
    build: Path
    passes: Path
    commands: dict[Path, str]

    def sources_for(self, files: list[Path]) -> list[Path]:
        """A header is checked through one source that includes it, its own if it has one."""
        sources = {file for file in files if file.suffix == ".cpp"}
        for header in sorted(set(files) - sources):
            candidates = [header.with_suffix(".cpp"), *sorted(sources), *self.commands]
            includers = (file for file in candidates if file in self.commands and header in inputs_of(file, self.root))
            sources.add(next(includers, header))
        return sorted(sources)

    def configs_of(self, source: Path) -> frozenset[Path]:
        configs = (folder / ".clang-tidy" for folder in source.parents if folder.is_relative_to(self.root))
        return frozenset(config for config in configs if config.exists())

    def record_of(self, source: Path) -> Path:
        """It exists once the source has passed."""
        files = sorted(inputs_of(source, self.root) | self.configs_of(source))
        contents = [(str(file), hashlib.sha256(file.read_bytes()).hexdigest()) for file in files]
        inputs = repr((self.version, TIDY_FLAGS, self.commands[source], contents))
        # Without the root, every clone shares the results.
        return self.passes / hashlib.sha256(inputs.replace(str(self.root), "").encode()).hexdigest()

    def flags_of(self, source: Path) -> tuple[str, ...]:
        return tuple(takewhile(lambda word: word != "-o", shlex.split(self.commands[source])))[1:]

    def batches(self, sources: list[Path]) -> list[list[Path]]:
        """The unchecked sources that can be joined. Those of a library can, as in a unity build, but not tests."""
        alike = defaultdict(list)
        for source in sources:
            folder = source.relative_to(self.root).parts[0]
            joinable = folder != "tests" and self.configs_of(source) == {self.root / ".clang-tidy"}
            if joinable and source in self.commands and not self.record_of(source).exists():
                alike[folder, self.flags_of(source)].append(source)
        batches = (group[at : at + BATCH_SIZE] for group in alike.values() for at in range(0, len(group), BATCH_SIZE))
        return [batch for batch in batches if len(batch) > 1]

    def run(self, *arguments: object) -> subprocess.CompletedProcess[str]:
        command = [self.program, *TIDY_FLAGS, *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)

    def check_together(self, batch: list[Path]) -> None:
        records = [self.record_of(source) for source in batch]
        with tempfile.TemporaryDirectory() as folder:
            # Their text and not #include lines, because some checks look at the main file alone.
            joined = Path(folder) / "joined.cpp"
            joined.write_bytes(BETWEEN_SOURCES.join(source.read_bytes() for source in batch))
            result = self.run(f"--config-file={self.root / '.clang-tidy'}", joined, "--", *self.flags_of(batch[0]))
        verdict = "clean" if result.returncode == 0 else "to be checked one by one"
        print(f"{batch[0].relative_to(self.root)} and {len(batch) - 1} more: {verdict}", flush=True)
        if result.returncode == 0:
            for record in records:
                record.touch()

    def check(self, source: Path) -> bool:
        name = source.relative_to(self.root)
        if source not in self.commands:
            print(f"{name}: no CMake target compiles or includes it", flush=True)
            return False
        record = self.record_of(source)
        if record.exists():
            return True
        start = time.monotonic()
        result = self.run("-p", self.build, source)
        if result.returncode != 0:
            print(f"{result.stdout}{result.stderr}{name}: FAILED", flush=True)
            return False
        print(f"{name}: clean in {time.monotonic() - start:.0f} s", flush=True)
        record.touch()
        return True


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--clang-tidy", required=True)
    parser.add_argument("--build", type=Path, required=True, help="the folder with compile_commands.json")
    parser.add_argument("--cache", type=Path, required=True)
    parser.add_argument("--jobs", type=int, default=2)
    parser.add_argument("files", type=Path, nargs="+")
    options = parser.parse_args()

    options.cache.mkdir(parents=True, exist_ok=True)
    database = json.loads((options.build / "compile_commands.json").read_bytes())
    tidy = Tidy(
        program=options.clang_tidy,
        version=subprocess.check_output([options.clang_tidy, "--version"], text=True),
        root=Path.cwd().resolve(),
        build=options.build,
        passes=options.cache,
        commands={Path(entry["file"]).resolve(): entry["command"] for entry in database},
    )
    sources = tidy.sources_for([file.resolve() for file in options.files])
    with ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(tidy.check_together, tidy.batches(sources)))
        results = list(pool.map(tidy.check, sources))
    print(f"{sum(results)} of {len(results)} sources are clean")
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
