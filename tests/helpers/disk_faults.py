"""Makes a process's disk stall, or kills it at a chosen step of its work on the disk. It needs Linux."""

import itertools
import json

from tests.helpers import web
from tests.helpers.lab import ROOT, WARMLINE

LIBRARY = ROOT / "build" / "tests" / "libdisk_faults.so"


def disk_faults(folder, flag, kill_at=None):
    """The environment for a process. Faults happen under `folder`, while the file `flag` exists."""
    assert LIBRARY.exists(), f"{LIBRARY} is missing: run scripts/test.sh"
    faults = {"LD_PRELOAD": LIBRARY, "DISK_FAULTS_DIR": folder, "DISK_FAULTS_FLAG": flag, "DISK_FAULTS_KILL": kill_at}
    return {name: str(value) for name, value in faults.items() if value}


def start_with_kills(proxy):
    """Each start is killed one step later than the last, on what that one left, until one gets as far as to listen.

    Returns how many were killed after they had begun a conversion.
    """
    flag, conversions = proxy.file.with_name("armed"), 0
    flag.touch()
    proxy.file.write_text(json.dumps(proxy.config, default=str))
    for step in itertools.count(1):
        proxy.spawn([WARMLINE, "serve", "--config", proxy.file], disk_faults(proxy.data_dir, flag, step))
        web.until(lambda: not proxy.alive or "listening" in proxy.log, "the start")
        proxy.kill()
        if "listening" in proxy.log:
            break
        conversions += "converting" in proxy.log
    return conversions
