"""Usage: python -m tests.containers.sandbox [--seconds N] COMMAND...

Runs a command as root in namespaces of its own, where a container engine or a cluster can change nothing of the
machine. The network has only loopback. Whatever the command leaves running ends with it, and everything ends after N
seconds, or when the caller dies.
"""

import argparse
import contextlib
import ctypes
import os
import signal
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.containers import cgroups
from tests.helpers.lab import CACHE, ROOT

HOME = CACHE.expanduser() / "containers"  # what is kept between runs
PROGRAMS = HOME / "programs"  # Debian's Docker, containerd and runc, unpacked
PR_SET_PDEATHSIG = 1
TIMED_OUT = 124


def is_inside():
    return "WARMLINE_SANDBOX" in os.environ


def scratch():
    """Inside the sandbox: a folder on disk that is deleted when the sandbox ends."""
    return Path(os.environ["WARMLINE_SANDBOX"])


def end_with_parent(signal_number):
    ctypes.CDLL(None).prctl(PR_SET_PDEATHSIG, signal_number)


def environment(folder):
    """Without the caller's home, proxies and keys."""
    kept = ("WARMLINE", "LLAMA_SERVER", "PYTEST_", "LANG", "TERM")
    return {name: value for name, value in os.environ.items() if name.startswith(kept)} | {
        "HOME": f"{folder}/home",
        "PATH": f"{PROGRAMS}/usr/sbin:{PROGRAMS}/usr/bin:{os.environ['PATH']}:/usr/sbin:/sbin",
        "PYTHONPATH": str(ROOT),
        "WARMLINE_CACHE": str(HOME.parent),
        "WARMLINE_SANDBOX": folder,
    }


def run(command, seconds=3600):
    """Returns the command's exit status."""
    if sys.platform != "linux" or os.geteuid() != 0:
        sys.exit("error: a sandbox for containers needs Linux, and root.")
    HOME.mkdir(parents=True, exist_ok=True)
    namespaces = ["--net", "--mount", "--uts", "--ipc", "--pid", "--fork", "--kill-child", "--mount-proc"]
    with tempfile.TemporaryDirectory(prefix="warmline-") as folder, cgroups.made() as groups:
        first = [sys.executable, "-m", "tests.containers.sandbox", f"--seconds={seconds}"]
        first += [f"--group={group}" for group in groups]
        return subprocess.run(
            ["unshare", *namespaces, *first, *command],
            env=environment(folder),
            preexec_fn=lambda: end_with_parent(signal.SIGKILL),
        ).returncode


def mount(*arguments):
    subprocess.run(["mount", *map(str, arguments)], check=True)


def make_private(folder):
    hierarchies = cgroups.hierarchies()
    mount("--make-rshared", "/")  # among the sandbox's own mounts, since unshare has cut them off from the machine's
    for name in ("home", "lib", "log"):
        (folder / name).mkdir()
    for path in ("/run", "/dev/shm"):
        mount("-t", "tmpfs", "tmpfs", path)
    if Path("/var/lib/dpkg").exists():  # packing a program asks which packages its libraries come from
        mount("--bind", "-o", "ro,X-mount.mkdir", "/var/lib/dpkg", folder / "lib/dpkg")
    for name in ("lib", "log"):
        mount("--rbind", folder / name, f"/var/{name}")
    for name in ("etc", "opt"):
        upper, work = folder / name, folder / f"{name}-work"
        upper.mkdir()
        work.mkdir()
        mount("-t", "overlay", "-o", f"lowerdir=/{name},upperdir={upper},workdir={work}", "overlay", f"/{name}")
    # Only the network's settings belong to the sandbox. The others are the machine's.
    mount("--bind", "/proc/sys/net", "/proc/sys/net")
    mount("--rbind", "/proc/sys", "/proc/sys")
    mount("-o", "remount,bind,ro", "/proc/sys")
    mount("-t", "sysfs", "-o", "ro", "sysfs", "/sys")
    cgroups.mount_own(hierarchies, mount)
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)


def be_first_process(command, seconds, groups):
    """Reaps orphans until the command ends. The kernel then kills all that is left."""

    def give_up(*_):
        print(f"error: the sandbox has ended after its {seconds} s.", file=sys.stderr)
        sys.exit(TIMED_OUT)

    if os.getpid() != 1:
        sys.exit("error: --group is for the sandbox's own use.")
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)
    cgroups.enter(groups)
    make_private(scratch())
    child = os.posix_spawnp(command[0], command, os.environ, setsigdef=[signal.SIGPIPE])
    while (ended := os.wait())[0] != child:
        pass
    return os.waitstatus_to_exitcode(ended[1])


def command_line(usage):
    """Also sees to it that this process cleans up when it is told to end, or its caller dies."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))
    with contextlib.suppress(AttributeError):  # only Linux has prctl
        end_with_parent(signal.SIGKILL if os.getpid() == 1 else signal.SIGTERM)
    parser = argparse.ArgumentParser(usage=usage.removeprefix("Usage: "))
    parser.add_argument("--seconds", type=int, default=3600)
    parser.add_argument("command", nargs=argparse.REMAINDER)
    return parser


if __name__ == "__main__":
    parser = command_line(__doc__)
    parser.add_argument("--group", action="append", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not options.command:
        parser.error("name a command")
    if options.group:
        sys.exit(be_first_process(options.command, options.seconds, options.group))
    sys.exit(run(options.command, options.seconds))
