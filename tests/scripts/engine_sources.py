"""Stand-ins for the places that an engine comes from: GitHub, laid out as llama.cpp's makers use it, and conda."""

import hashlib
import io
import json
import shlex
import sys
import tarfile
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

REPOSITORY = "/repos/ggml-org/llama.cpp"
# Each kind of archive, and the device that its engine lists.
KINDS = {
    "ubuntu-x64": "",
    "ubuntu-arm64": "",
    "ubuntu-vulkan-x64": "Vulkan0",
    "ubuntu-cuda-12.8-x64": "CUDA0",
    "ubuntu-cuda-13.5-x64": "CUDA0",
    "ubuntu-rocm-10.0-x64": "ROCm0",
    "macos-arm64": "MTL0",
}
CONDA_DEVICES = {"cpu": "Vulkan0", "cuda": "CUDA0"}
SERVER = shlex.join([sys.executable, "-IS", str(Path(__file__).with_name("stand_in_engine.py"))])


def engine(name, device="", *, old=False):
    """A llama-server that says its `name` when asked, lists `device` if the file HOME/DEVICE is there, and serves."""
    version = "1 (3c585b3)" if old else "1.0.0-dev (build 0, commit unknown)"
    features = "SSE3 = 1" if old else "SSE3 = 1 | AVX2 = 1"
    return f"""#!/usr/bin/env bash
case $1 in
  --name) echo '{name}' ;;
  --version) echo 'version: {version}' >&2 ;;
  --list-devices)
    echo 'Available devices:'
    echo '  BLAS: MKL (0 MiB, 0 MiB free)'
    if [[ -f $HOME/{device} ]]; then echo '  {device}: Card (8000 MiB, 7000 MiB free)'; fi
    ;;
  *)
    echo 'I system_info: n_threads = 2 / 2 | CPU : {features} | ' >&2
    [[ $2 != /dev/null ]] && exec {SERVER} '{name}' "$@"
    ;;
esac
"""


def archive(folder, files):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in files.items():
            entry = tarfile.TarInfo(f"{folder}/{name}")
            entry.size, entry.mode = len(text), 0o755
            tar.addfile(entry, io.BytesIO(text.encode()))
    return packed.getvalue()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        github = self.server
        github.asked.append(self.path)
        github.before(self.path)
        body = github.pages.get(self.path, b"")
        if not isinstance(body, bytes):
            body = json.dumps(body).encode()
        status = 200 if self.path in github.pages else 404
        if self.path.startswith("/download/"):
            status = 302
        if not self.headers["User-Agent"]:
            status = 403
        start = int(self.headers.get("Range", "bytes=0-").removeprefix("bytes=").removesuffix("-"))
        if status == 200 and start and github.resumes:
            status = 206
        self.send_response(github.status or status)
        if status == 206:
            self.send_header("Content-Range", f"bytes {start}-{len(body) - 1}/{len(body)}")
            body = body[start:]
        if status == 302:
            self.send_header("Location", self.path.replace("/download/", "/storage/"))
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.path in github.breaks_once:
            github.breaks_once.remove(self.path)
            body = body[: len(body) // 2]
        self.wfile.write(body)

    def log_message(self, *_):
        pass


class GitHub(ThreadingHTTPServer):
    """Serves `pages`, and lists the paths that it was `asked` for. A download is a redirect, as on GitHub."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.asked, self.breaks_once = {}, [], set()
        self.status = None  # of every answer, if it is set
        self.resumes = True  # whether it obeys a Range header
        self.before = lambda path: None
        threading.Thread(target=self.serve_forever, args=(0.01,)).start()

    def release(self, tag, files, *, latest=False):
        assets = [
            {
                "name": name,
                "size": len(content),
                "digest": f"sha256:{hashlib.sha256(content).hexdigest()}",
                "browser_download_url": f"{self.url}/download/{tag}/{name}",
            }
            for name, content in files.items()
        ]
        self.pages |= {f"/storage/{tag}/{name}": content for name, content in files.items()}
        release = {"tag_name": tag, "published_at": f"{datetime.now(UTC):%FT%TZ}", "assets": assets}
        self.pages[f"{REPOSITORY}/releases/tags/{tag}"] = release
        if latest:
            self.pages[f"{REPOSITORY}/releases/latest"] = release
        if tag.startswith("v"):
            self.pages.setdefault(f"{REPOSITORY}/git/matching-refs/tags/v", []).append({"ref": f"refs/tags/{tag}"})

    def publish(self, version, build, program=None, kinds=KINDS):
        """The newest release, which names the build that has the archives. `program` replaces every engine."""
        files = {}
        for kind, device in kinds.items():
            name = f"llama-{build}-bin-{kind}"
            server = program or engine(f"{build} {kind}", device)
            files[f"{name}.tar.gz"] = archive(f"llama-{build}", {"llama-server": server})
            if "cuda" in kind:
                files[f"cudart-{name}.tar.gz"] = archive(f"cudart-{name}", {"libcudart.so": kind})
        self.release(build, files)
        self.release(version, {"nightly-tag.txt": f"{build}\n".encode()}, latest=True)

    def downloads(self):
        return [path.rpartition("/")[2] for path in self.asked if path.startswith("/storage/") and "llama-" in path]


def offer_conda(machine, *, tool="micromamba", version="9222", variants=("cpu", "cuda"), program=None, time=0):
    """A conda tool whose channel gains this newest version. As the real ones do, it refuses a folder that exists."""
    for variant in variants:
        file = machine.root / f"conda-{version}-{variant}"
        file.write_text(program or engine(f"conda {version} {variant}", CONDA_DEVICES[variant], old=version == "9222"))
        file.chmod(0o755)
    machine.stub(
        tool,
        f"""IFS== read -r _ wanted variant <<<"${{*: -1}}"
variant=${{variant%[*]}} && variant=${{variant:-cpu}}
if [[ $wanted == '*' ]]; then wanted={version}; fi
file="{machine.root}/conda-$wanted-$variant"
[[ -f $file && ! -e $5 ]] || {{ echo 'nothing provides it'; exit 1; }}
echo 'Transaction finished'
mkdir -p "$5/bin" "$5/conda-meta" && cp "$file" "$5/bin/llama-server"
echo '{{"version": "'$wanted'", "timestamp": {time}}}' >"$5/conda-meta/llama.cpp-$wanted-${{variant}}_0.json"
""",
    )
