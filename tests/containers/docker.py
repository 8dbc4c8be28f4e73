"""Docker's client, and a Docker engine for the sandbox."""

import contextlib
import fcntl
import os
import shutil
import subprocess
from pathlib import Path

from tests.containers import sandbox
from tests.helpers import web
from tests.helpers.lab import Service

GATEWAY = "172.17.0.1"  # the sandbox, as a container of its engine sees it


def output(*command, timeout=3600, **options):
    result = subprocess.run([*map(str, command)], capture_output=True, timeout=timeout, **options)
    assert result.returncode == 0, (result.stdout + result.stderr).decode(errors="replace")[-6000:]
    return result.stdout.decode(errors="replace").strip()


def docker(*arguments, **options):
    return output("docker", *arguments, **options)


def succeeds(*arguments):
    return subprocess.run(["docker", *arguments], capture_output=True, timeout=600).returncode == 0


def has_real_images():
    """Whether this run has the machine's own engine and the registries' images. with_docker.py decides."""
    return os.environ["WARMLINE_IMAGES"] == "real"


@contextlib.contextmanager
def locked(file):
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("w") as handle:
        fcntl.flock(handle, fcntl.LOCK_EX)
        yield


@contextlib.contextmanager
def engine(store):
    """Runs dockerd at its usual socket. Only images outlast it, in the store of this name."""
    assert sandbox.is_inside(), "dockerd would change the machine's network"
    data = sandbox.HOME / "stores" / store
    Path("/etc/docker/daemon.json").unlink(missing_ok=True)
    with locked(data.with_suffix(".lock")):
        for name in ("containers", "containerd", "network", "volumes"):  # which a killed run leaves
            shutil.rmtree(data / name, ignore_errors=True)
        daemon = Service(sandbox.scratch(), "dockerd")
        options = [f"--data-root={data}", f"--bip={GATEWAY}/16", "--exec-opt=native.cgroupdriver=cgroupfs"]
        daemon.spawn(["dockerd", *options, "--group=root"])
        try:
            web.until(lambda: not daemon.alive or succeeds("version"), "dockerd", 300)
            assert daemon.alive, daemon.log[-3000:]
            docker("image", "prune", "--force", "--filter=until=168h")
            yield
        finally:
            daemon.process.terminate()
            daemon.process.wait(120)
