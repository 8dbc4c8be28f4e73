"""The control groups of a sandbox. Its containers get theirs below them, so all can be removed when it ends."""

import contextlib
import ctypes
import os
from pathlib import Path

from tests.helpers import web

TOP = Path("/sys/fs/cgroup")
PREFIX = "warmline-sandbox-"
CLONE_NEWCGROUP = 0x02000000


def is_v2():
    return (TOP / "cgroup.controllers").exists()


def hierarchies():
    """{controllers: this process's group}, as in {"cpu,cpuacct": "/user.slice"}. Empty under cgroup v2."""
    lines = (line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines())
    return {} if is_v2() else {controllers: group for _, controllers, group in lines if controllers}


def mount_point(controllers):
    return TOP / controllers.removeprefix("name=")


def parents():
    """The caller's own groups, whose limits then hold. Under v2, a group with processes can pass on no controller."""
    return [mount_point(name) / group.lstrip("/") for name, group in hierarchies().items()] or [TOP]


def remove(group):
    """Whether it is gone. A group cannot go until its processes have ended."""
    for folder, _, _ in os.walk(group, topdown=False):
        with contextlib.suppress(OSError):
            Path(folder).rmdir()
    return not group.exists()


@contextlib.contextmanager
def made():
    groups = [parent / f"{PREFIX}{os.getpid()}" for parent in parents()]
    try:
        for group in groups:
            for other in group.parent.glob(f"{PREFIX}*"):
                if not Path("/proc", other.name.removeprefix(PREFIX)).exists():  # its owner was killed
                    remove(other)
            group.mkdir()
            for name in ("cpuset.cpus", "cpuset.mems"):
                if not is_v2() and (group / name).exists():
                    (group / name).write_text((group.parent / name).read_text())
        yield groups
    finally:
        web.until(lambda: all(map(remove, groups)), "the sandbox's processes to end", 120)


def enter(groups):
    """Moves this process into the groups, and into a namespace that has nothing above them."""
    for group in groups:
        (group / "cgroup.procs").write_text("0")
    if ctypes.CDLL(None, use_errno=True).unshare(CLONE_NEWCGROUP) != 0:
        raise OSError(ctypes.get_errno(), "could not make a cgroup namespace")


def mount_own(v1_hierarchies, mount):
    """Inside the sandbox: shows its groups as the top ones."""
    if not v1_hierarchies:
        mount("-t", "cgroup2", "cgroup2", TOP)
        (TOP / "init").mkdir()
        (TOP / "init/cgroup.procs").write_text("0")
        controllers = (TOP / "cgroup.controllers").read_text().split()
        (TOP / "cgroup.subtree_control").write_text(" ".join(f"+{name}" for name in controllers))
        return
    mount("-t", "tmpfs", "tmpfs", TOP)
    for controllers in v1_hierarchies:
        mount_point(controllers).mkdir()
        options = f"none,{controllers}" if controllers.startswith("name=") else controllers
        mount("-t", "cgroup", "-o", options, "cgroup", mount_point(controllers))
