"""A lab for benchmarks, which run outside pytest."""

import contextlib
import os
import statistics
import tempfile
import time
from pathlib import Path

from tests.helpers.lab import Lab
from tests.models import scripted


@contextlib.contextmanager
def scratch_lab():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)

        def model(kind, **options):
            return scripted.write(folder / f"{kind}-{len(list(folder.glob('*.gguf')))}.gguf", kind, **options)

        with contextlib.closing(Lab(folder, model)) as lab:
            yield lab


def drop_from_page_cache(folder):
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb") as file:
            os.fsync(file.fileno())
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def spread(values, digits=1):
    """The median, with the least and the greatest."""
    if len(values) == 1:
        return f"{values[0]:.{digits}f}"
    return f"{statistics.median(values):.{digits}f} ({min(values):.{digits}f} to {max(values):.{digits}f})"


def print_table(heads, rows):
    """In Markdown."""
    print()
    for row in (heads, ["---"] * len(heads), *rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def seconds_for(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start
