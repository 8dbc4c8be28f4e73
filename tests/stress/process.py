"""What Linux tells about a process."""

import contextlib
import time
from pathlib import Path


def memory_mib(pid, field="VmRSS"):
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status[field].split()[0]) / 1024


def descriptors(pid):
    return len(list(Path(f"/proc/{pid}/fd").iterdir()))


def cpu_seconds(pid):
    """User and system time of all its threads, ended ones included, to the nanosecond."""
    return time.clock_gettime(~pid << 3 | 2)  # the clock that clock_getcpuclockid gives, which Python lacks


def family(pid):
    """It and its living descendants."""
    parents = {}
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parents[int(stat.parent.name)] = int(stat.read_text().rpartition(")")[2].split()[1])
    members = [pid]
    for member in members:
        members.extend(child for child, parent in parents.items() if parent == member)
    return members


def family_cpu_seconds(pid):
    return sum(map(cpu_seconds, family(pid)))


def wait_until_quiet(pid, step_s=0.2):
    """Waits for work that it has put off, such as writes and compactions. Returns its family's CPU time then."""
    give_up, used = time.monotonic() + 300, family_cpu_seconds(pid)
    while time.monotonic() < give_up:
        time.sleep(step_s)
        before, used = used, family_cpu_seconds(pid)
        if used - before < 0.03 * step_s:
            return used
    raise TimeoutError(f"process {pid} stays busy without load")
