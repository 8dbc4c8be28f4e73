"""Usage: python -m tests.containers.with_docker [--seconds N] [--store NAME] COMMAND...

Runs a command where `docker` has an engine and the base images. These are the machine's engine and the registries'
images, if both are at hand. Otherwise they are Debian's dockerd in a sandbox, and stand-ins, which are kept in the
store of that name. WARMLINE_IMAGES=real or WARMLINE_IMAGES=stand-in insists on one of the two.
"""

import os
import platform
import shutil
import subprocess
import sys

from tests.containers import docker, sandbox, stand_ins


def choose_images():
    wanted = os.environ.get("WARMLINE_IMAGES", "")
    if wanted not in ("", "real", "stand-in"):
        sys.exit(f"error: WARMLINE_IMAGES is {wanted}, and should be real or stand-in.")
    if wanted != "stand-in" and shutil.which("docker") and docker.succeeds("pull", stand_ins.DEBIAN):
        return "real"
    if wanted == "real":
        sys.exit(f"error: WARMLINE_IMAGES is real, but `docker pull {stand_ins.DEBIAN}` fails.")
    is_bookworm = sys.platform == "linux" and platform.freedesktop_os_release().get("VERSION_CODENAME") == "bookworm"
    if not is_bookworm or os.geteuid() != 0:
        sys.exit("error: without a Docker engine that can pull images, this needs Debian 12, and root.")
    return "stand-in"


def run(command, seconds, store):
    if sandbox.is_inside():
        with docker.engine(store), stand_ins.serving_packages():
            stand_ins.make_all()
            return subprocess.run(command).returncode
    os.environ["WARMLINE_IMAGES"] = choose_images()
    print(f"==> Using {os.environ['WARMLINE_IMAGES']} base images", file=sys.stderr)
    if docker.has_real_images():
        return subprocess.run(command, timeout=seconds).returncode
    stand_ins.fetch()
    return sandbox.run([sys.executable, "-m", "tests.containers.with_docker", f"--store={store}", *command], seconds)


if __name__ == "__main__":
    parser = sandbox.command_line(__doc__)
    parser.add_argument("--store", default="default")
    options = parser.parse_args()
    if not options.command:
        parser.error("name a command")
    sys.exit(run(options.command, options.seconds, options.store))
