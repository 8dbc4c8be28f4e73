"""The project's images, built by deploy/Dockerfile from a copy of the checkout. Needs with_docker.py."""

import os
import shutil
import tempfile
from pathlib import Path

from tests.containers.docker import docker, output
from tests.containers.stand_ins import with_scripts
from tests.helpers.lab import ROOT

WARMLINE_IMAGE = "warmline:test"
ENGINE_IMAGE = "warmline-engine:test"


def pack(program, folder):
    """An archive like that of scripts/package.sh, without the docs and the boards. The same program packs the same."""
    archive = folder / "warmline-test.tar.gz"
    with tempfile.TemporaryDirectory() as work:
        prefix = Path(work, "warmline")
        for name in ("bin", "lib/warmline", "share/warmline/examples"):
            (prefix / name).mkdir(parents=True)
        output("strip", "-o", prefix / "bin/warmline", program)
        shutil.copy(ROOT / "deploy/warmline.yaml", prefix / "share/warmline/examples/service.yaml")
        with_scripts('BUILD=$1/bin; bundle_from_debian "$1"', prefix)
        options = ["--sort=name", "--mtime=2020-01-01", "--use-compress-program=gzip -1n"]
        output("tar", "--create", "--file", archive, *options, "--directory", work, prefix.name)
    return archive.name


def copy_project(folder):
    """Copies the checkout without its .env and its override, and returns the Dockerfile's argument PACKAGE.

    That is a package of $WARMLINE. Without that variable it is empty, so the Dockerfile compiles.
    """
    listing = ["ls-files", "-z", "--cached", "--others", "--exclude-standard", ":!tests"]
    for name in output("git", "-c", f"safe.directory={ROOT}", *listing, cwd=ROOT).split("\0"):
        if (ROOT / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy2(ROOT / name, folder / name)
    return pack(os.environ["WARMLINE"], folder) if os.environ.get("WARMLINE") else ""


def build():
    """Builds WARMLINE_IMAGE and ENGINE_IMAGE."""
    with tempfile.TemporaryDirectory() as folder:
        package = copy_project(Path(folder))
        for target, tag in (("engine", ENGINE_IMAGE), ("warmline", WARMLINE_IMAGE)):
            options = [f"--target={target}", f"--tag={tag}", f"--build-arg=PACKAGE={package}"]
            docker("build", "--file=deploy/Dockerfile", *options, ".", cwd=folder)


def export(file, *tags):
    """Writes the images to a tar file, for `ctr images import` or `kind load image-archive`."""
    for tag in tags:
        if not docker("images", "--quiet", tag):
            docker("pull", tag)
    docker("save", "--output", file, *tags)
