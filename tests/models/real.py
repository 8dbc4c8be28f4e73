"""A small real chat model, downloaded and converted once. Usage: python -m tests.models.real [--checkpoint]"""

import fcntl
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.models import smollm

NAME = "SmolLM2-135M-Instruct"
REPOSITORY = f"HuggingFaceTB/{NAME}"


class ModelUnavailableError(Exception):
    """The message says why, and serves as the reason for a skip."""


def models_folder() -> Path:
    user_cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    return Path(os.environ.get("WARMLINE_CACHE") or user_cache / "warmline") / "models"


def fetch() -> Path:
    """Returns the GGUF file, or raises ModelUnavailableError. Parallel callers share one download."""
    target = models_folder() / f"{NAME}-Q8_0.gguf"
    if target.exists():
        return target
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with target.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not target.exists():
                with tempfile.TemporaryDirectory(dir=target.parent) as source:
                    for name in smollm.SOURCE_FILES:
                        download(name, Path(source))
                    smollm.convert(Path(source), target, NAME)
    except (OSError, ValueError, KeyError) as error:
        raise ModelUnavailableError(f"{REPOSITORY} could not be prepared: {error}") from error
    return target


def fetch_checkpoint() -> Path:
    """Returns the folder of the model's own files, which vLLM reads."""
    target = models_folder() / NAME
    if not target.exists():
        partial = target.with_suffix(".part")
        partial.mkdir(parents=True, exist_ok=True)
        for name in smollm.SOURCE_FILES:
            download(name, partial)
        partial.rename(target)
    return target


def download(name: str, folder: Path) -> None:
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    url = f"{hub}/{REPOSITORY}/resolve/main/{name}"
    progress = "--progress-bar" if name.endswith(".safetensors") else "--silent"
    patience = ["--retry", "2", "--connect-timeout", "15", "--speed-limit", "1024", "--speed-time", "300"]
    report = ["--write-out", "%{errormsg}"]
    command = ["curl", "--fail", "--location", progress, *patience, *report, "--output", str(folder / name), url]
    result = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
    if result.returncode != 0:
        cause = result.stdout or f"curl exited with {result.returncode}"
        raise ModelUnavailableError(f"{url} could not be downloaded: {cause}")


if __name__ == "__main__":
    try:
        print(fetch_checkpoint() if "--checkpoint" in sys.argv else fetch())
    except ModelUnavailableError as reason:
        sys.exit(str(reason))
