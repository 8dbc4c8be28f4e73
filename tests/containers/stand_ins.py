"""Images under the names that the project pulls, for a machine without registries.

They hold this machine's engine and Prometheus on a Debian that debootstrap installs. Grafana's only waits.
"""

import contextlib
import functools
import hashlib
import re
import shutil
import tarfile
import tempfile
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.containers import sandbox
from tests.containers.docker import GATEWAY, docker, locked, output
from tests.deploy.tools import tool
from tests.helpers.lab import ENGINE, ROOT

SYSTEM = sandbox.HOME / "bookworm.tar"
PACKAGES = sandbox.HOME / "packages"  # for the Dockerfile's apt steps, since the sandbox has no way out
PACKAGES_PORT = 8099
# Intel's MKL, which conda-forge's engine uses, opens these by name, so ldd does not list them.
OPENED_LATER = re.compile(
    r"libmkl_(core|def|avx\d+|(intel|gf)_lp64|(intel|gnu)_thread|sequential)\.so\.\d+|libi?omp5?\.so"
)


def named(repository, file):
    """The image with its tag, as that file of the project has it."""
    return re.search(rf"\b{repository}:[\w.-]+", (ROOT / file).read_text())[0]


DEBIAN = named("debian", "deploy/Dockerfile")
LLAMA = named("ghcr.io/ggml-org/llama.cpp", "deploy/Dockerfile")
PROMETHEUS = named("prom/prometheus", "docker-compose.yml")
GRAFANA = named("grafana/grafana", "docker-compose.yml")


def with_scripts(code, *arguments, **options):
    """Runs shell code with the functions of scripts/lib."""
    sources = "".join(f"source {ROOT}/scripts/lib/{name}.sh; " for name in ("common", "packages", "portable"))
    return output("bash", "-euo", "pipefail", "-c", sources + code, "bash", *arguments, **options)


def fetch_programs():
    """Unpacks them, since installing them would start daemons and add a group."""
    if sandbox.PROGRAMS.exists():
        return
    with tempfile.TemporaryDirectory(dir=sandbox.HOME) as folder:
        output("apt-get", "download", "docker.io", "containerd", "runc", "tini", cwd=folder)
        for package in Path(folder).glob("*.deb"):
            output("dpkg-deb", "--extract", package, f"{folder}/tree")
        Path(folder, "tree").rename(sandbox.PROGRAMS)


def fetch_system():
    if SYSTEM.exists():
        return
    with tempfile.TemporaryDirectory(dir=sandbox.HOME) as folder:
        root = Path(folder, "root")
        output("unshare", "--mount", "debootstrap", "--variant=minbase", "bookworm", root)
        (root / "etc/apt/sources.list").write_text(f"deb [trusted=yes] http://{GATEWAY}:{PACKAGES_PORT} ./\n")
        for name in ("var/cache/apt", "var/lib/apt/lists", "usr/share/doc", "usr/share/locale"):
            shutil.rmtree(root / name)
        output("tar", "--create", "--file", f"{folder}/tar", "--directory", root, ".")
        Path(folder, "tar").rename(SYSTEM)


def fetch_packages():
    """All that compiling needs, which includes all that the Debian package depends on."""
    listing = 'for name in $(debian_packages build; debian_packages deb); do debian_name "$name"; done'
    names = [*with_scripts(listing).split(), "libgomp1", "passwd", "procps"]
    stamp = PACKAGES / "names"
    if stamp.exists() and stamp.read_text().split() == names:
        return
    (PACKAGES / "partial").mkdir(parents=True, exist_ok=True)
    as_if_none_were_installed = ["Dir::State::status=/dev/null", "Dir::Cache::pkgcache=", "Dir::Cache::srcpkgcache="]
    settings = [*as_if_none_were_installed, f"Dir::Cache::archives={PACKAGES}", "Debug::NoLocking=1"]
    options = ["--yes", "--download-only", "--no-install-recommends", *(f"-o{setting}" for setting in settings)]
    output("apt-get", "install", *options, *names)
    output("apt-get", "download", with_scripts("debian_packages msgpack"), cwd=PACKAGES)
    (PACKAGES / "Packages").write_text(output("dpkg-scanpackages", ".", cwd=PACKAGES) + "\n")
    stamp.write_text("\n".join(names))


def fetch():
    """Outside the sandbox: downloads whatever the cache lacks."""
    with locked(sandbox.HOME / "fetch.lock"):
        with_scripts("install_packages containers")
        if not (PACKAGES / "names").exists():
            output("apt-get", "update")
        fetch_programs()
        fetch_system()
        fetch_packages()
        if not ENGINE.exists():
            with_scripts("run_warmline engine install --backend cpu")


@contextlib.contextmanager
def serving_packages():
    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((GATEWAY, PACKAGES_PORT), functools.partial(Handler, directory=PACKAGES)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield
        server.shutdown()


def with_libraries(program, prefix):
    """{path in an image: file} of a program, and of the libraries that were installed beside it."""
    program = Path(program).resolve()
    beside = program.parents[1]
    libraries = [Path(path) for path in re.findall(r"=> (/\S+)", output("ldd", program))]
    libraries = [library for library in libraries if library.resolve().is_relative_to(beside)]
    if any("libmkl_rt" in library.name for library in libraries):
        libraries += [library for library in (beside / "lib").iterdir() if OPENED_LATER.fullmatch(library.name)]
    return {f"{prefix}/bin/{program.name}": program} | {f"{prefix}/lib/{each.name}": each for each in libraries}


def make(tag, steps, files=None):
    """Builds an image of Debian, these files ({path in the image: file or folder}) and these steps of a Dockerfile."""
    files = {target: Path(source) for target, source in (files or {}).items()}
    members = [each for source in files.values() for each in (source, *source.rglob("*"))]
    inputs = steps, [*files], [(each, each.stat().st_mtime) for each in members]
    stamp = hashlib.sha256(repr((inputs, docker("images", "--quiet", DEBIAN))).encode()).hexdigest()
    if docker("images", "--quiet", f"--filter=label=stand-in={stamp}", tag):
        return
    with tempfile.TemporaryDirectory() as folder:
        recipe, context = Path(folder, "Dockerfile"), Path(folder, "context.tar")
        recipe.write_text("\n".join([f"FROM {DEBIAN}", "COPY root /" if files else "", *steps]))
        with tarfile.open(context, "w", dereference=True, format=tarfile.GNU_FORMAT) as tar:
            for target, source in {"Dockerfile": recipe, **{f"root{path}": files[path] for path in files}}.items():
                tar.add(source, target)
        with context.open("rb") as stream:
            docker("build", f"--tag={tag}", f"--label=stand-in={stamp}", "-", stdin=stream)


def make_all():
    if not docker("images", "--quiet", DEBIAN):
        path = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
        docker("import", f"--change=ENV PATH={path}", '--change=CMD ["bash"]', SYSTEM, DEBIAN)
    steps = [
        "RUN apt-get update && apt-get install -y --no-install-recommends curl libgomp1",
        "RUN mkdir /app && ln -s /opt/engine/bin/* /app/llama-server",
        'ENTRYPOINT ["/app/llama-server"]',
    ]
    make(LLAMA, steps, with_libraries(ENGINE, "/opt/engine"))
    steps = [
        "RUN install -d -o nobody -g nogroup /prometheus /etc/prometheus",
        "USER nobody",
        "WORKDIR /prometheus",
        "VOLUME /prometheus",
        'ENTRYPOINT ["/bin/prometheus"]',
    ]
    make(PROMETHEUS, steps, {"/usr/bin/prometheus": tool("prometheus")})
    make(GRAFANA, ["USER 472", "STOPSIGNAL SIGKILL", 'ENTRYPOINT ["sleep", "infinity"]'])
