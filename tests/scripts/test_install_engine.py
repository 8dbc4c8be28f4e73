"""`warmline engine install` against a local server and stub commands."""

import json
import os
import shutil
import socket
import subprocess
import threading
from datetime import UTC, datetime, timedelta

import pytest

from tests.helpers.lab import ENGINE, WARMLINE
from tests.scripts.engine_sources import REPOSITORY, GitHub, engine, offer_conda

LOUD = "THIS MACHINE HAS A GPU"
CPU_ARCHIVE = "llama-b200-bin-ubuntu-x64.tar.gz"
NEEDS_GLIBC = '#!/usr/bin/env bash\necho "version \\`GLIBC_2.38\' not found" >&2; exit 1\n'


@pytest.fixture(autouse=True)
def github(machine):
    with GitHub() as server:
        server.publish("v1.0.0", "b100")
        server.publish("v2.0.0", "b200")
        machine.env |= {"WARMLINE": str(WARMLINE), "WARMLINE_GITHUB_API": server.url, "CONDA_CHANNEL_ALIAS": server.url}
        machine.env["TMPDIR"] = str(machine.cache.parent)
        afflict(machine, {})
        yield server
        server.shutdown()


@pytest.fixture
def go_offline(machine):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield lambda: machine.env.update(WARMLINE_GITHUB_API=f"http://127.0.0.1:{closed.getsockname()[1]}")


def install(machine, *arguments, status=0):
    """Returns what it told the user. Whatever happens, stdout has only the path, and no unfinished work stays."""
    result = machine.run(WARMLINE, "engine", "install", *arguments, status=status)
    assert result.stdout == ("" if status else f"{machine.cache}/engine/bin/llama-server\n")
    assert [*machine.cache.glob("engines/*.part"), *machine.cache.glob("engines/.work")] == []
    assert list(machine.cache.parent.glob("warmline-trial-*")) == []
    return result.stderr


def active(machine):
    return subprocess.check_output([machine.cache / "engine/bin/llama-server", "--name"], text=True).strip()


def stamp(machine):
    """What a snapshot's launch identity takes from the engine."""
    file = (machine.cache / "engine/bin/llama-server").resolve()
    return file, file.stat().st_size, file.stat().st_mtime_ns


def record(machine):
    return json.loads((machine.cache / "engine/warmline-engine.json").read_text())


def folders(machine):
    return [each for each in (machine.cache / "engines").iterdir() if each.is_dir()]


def specs(machine, tool="micromamba"):
    return [call.split()[-1] for call in machine.calls(tool)]


def plug_in(machine, device):
    (machine.cache.parent / device).touch()


def afflict(machine, faults):
    """Gives each engine whose name holds a key that fault of stand_in_engine.py."""
    (machine.cache.parent / "faults.json").write_text(json.dumps(faults))


def add_nvidia(machine, cuda="12.9", *, works=True):
    machine.stub("nvidia-smi", f"if (($#)); then echo 'GPU 0: NVIDIA L4'; else echo '| CUDA Version: {cuda} |'; fi")
    if works:
        plug_in(machine, "CUDA0")


def start_install(machine):
    command = [WARMLINE, "engine", "install"]
    return subprocess.Popen(command, env=machine.env, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def hold_downloads(github):
    reached, released = threading.Event(), threading.Event()

    def wait(path):
        if path.endswith(CPU_ARCHIVE):
            reached.set()
            released.wait(60)

    github.before = wait
    return reached, released


def test_the_makers_newest_release_is_installed_and_recorded(machine, github):
    said = install(machine)
    assert active(machine) == "b200 ubuntu-x64"
    assert "This engine" not in said
    assert record(machine).items() >= {"origin": "makers", "release": "v2.0.0", "tag": "b200", "pinned": False}.items()
    assert github.downloads() == [CPU_ARCHIVE]


def test_a_relative_cache_gives_an_absolute_path(machine, tmp_path):
    env = machine.env | {"WARMLINE_CACHE": machine.cache.name}
    command = [WARMLINE, "engine", "install", "--backend=vulkan"]
    path = subprocess.check_output(command, env=env, cwd=tmp_path, text=True)
    assert (path, active(machine)) == (f"{machine.cache}/engine/bin/llama-server\n", "b200 ubuntu-vulkan-x64")


@pytest.mark.parametrize(("driver", "toolkit"), [("12.4", "12.8"), ("13.0", "12.8"), ("13.6", "13.5")])
def test_an_nvidia_machine_gets_the_cuda_build_for_its_driver_with_its_libraries(machine, driver, toolkit):
    add_nvidia(machine, driver)
    assert LOUD not in install(machine)
    assert active(machine) == f"b200 ubuntu-cuda-{toolkit}-x64"
    assert (machine.cache / "engine/bin/libcudart.so").read_text() == f"ubuntu-cuda-{toolkit}-x64"


@pytest.mark.parametrize(
    ("command", "answer", "device", "kind"),
    [
        ("uname", "", "MTL0", "macos-arm64"),
        ("rocminfo", "  Name:      gfx1100", "ROCm0", "ubuntu-rocm-10.0-x64"),
        ("rocminfo", "  Name:      gfx1100", "Vulkan0", "ubuntu-vulkan-x64"),
        ("vulkaninfo", "deviceType = PHYSICAL_DEVICE_TYPE_DISCRETE_GPU", "Vulkan0", "ubuntu-vulkan-x64"),
        ("lspci", "03:00.0 VGA compatible controller: [AMD/ATI] Navi 31", "Vulkan0", "ubuntu-vulkan-x64"),
        ("lspci", "03:00.0 VGA compatible controller: [AMD/ATI] Navi 31", "nothing", "ubuntu-x64"),
    ],
)
def test_another_gpu_gets_the_best_build_that_finds_it(machine, command, answer, device, kind):
    if command == "uname":
        machine.platform("Darwin", "arm64")
    else:
        machine.stub(command, f"echo '{answer}'")
    plug_in(machine, device)
    assert (LOUD in install(machine)) == (device == "nothing")
    assert active(machine) == f"b200 {kind}"


def test_a_gpu_that_is_not_found_warns_on_every_run_and_is_retried_on_request(machine, github):
    add_nvidia(machine, works=False)
    assert LOUD in install(machine)
    assert active(machine) == "b200 ubuntu-x64"
    github.asked.clear()
    assert "Cause: the makers' cuda build: it finds no device" in install(machine)
    assert github.asked == []
    before = stamp(machine)
    assert LOUD in install(machine, "--retry")
    plug_in(machine, "CUDA0")
    assert LOUD in install(machine)
    assert stamp(machine) == before
    assert LOUD not in install(machine, "--retry")
    assert (active(machine), github.downloads()) == ("b200 ubuntu-cuda-12.8-x64", [])


def test_a_named_backend_needs_no_gpu_and_the_way_back_keeps_snapshots(machine, go_offline):
    install(machine)
    before = stamp(machine)
    install(machine, "--backend", "cuda")
    assert active(machine) == "b200 ubuntu-cuda-12.8-x64"
    go_offline()
    add_nvidia(machine)
    machine.env["WARMLINE_BACKEND"] = "cpu"
    assert LOUD not in install(machine)
    assert stamp(machine) == before


def test_a_cuda_build_that_lacks_only_the_driver_is_taken_for_an_image(machine, go_offline):
    go_offline()
    offer_conda(machine, program="#!/usr/bin/env bash\necho 'libcuda.so.1: cannot open shared object file'; exit 127")
    add_nvidia(machine)
    assert "does not start" in install(machine, "--backend=cuda", status=1)
    machine.stub("nvidia-smi", "exit 1")
    assert "no NVIDIA driver" in install(machine, "--backend=cuda")
    assert record(machine)["backend"] == "cuda"
    assert install(machine, "--backend=cuda") == ""


@pytest.mark.parametrize("tool", ["micromamba", "mamba", "conda"])
def test_without_github_conda_forges_newest_is_taken_and_one_line_says_what_it_lacks(machine, go_offline, tool):
    go_offline()
    offer_conda(machine, tool=tool)
    assert "out of reach" in install(machine)
    assert specs(machine, tool) == ["llama.cpp=*=cpu*"]
    assert (active(machine), record(machine)["tag"]) == ("conda 9222 cpu", "b9222")
    (line,) = install(machine).splitlines()
    assert all(words in line for words in ("is old", "no vector code", "--upgrade", "--source"))
    assert specs(machine, tool) == []


@pytest.mark.parametrize(("per_second", "age_days"), [(1, 1), (1000, 1), (1, 200), (1000, 200)])
def test_a_packages_age_is_read_in_seconds_or_milliseconds(machine, go_offline, per_second, age_days):
    go_offline()
    built = datetime.now(UTC) - timedelta(days=age_days)
    offer_conda(machine, version="12767", time=int(built.timestamp()) * per_second)
    assert ("is old" in install(machine)) == (age_days == 200)
    assert record(machine)["date"] == f"{built:%F}"


@pytest.mark.parametrize(("device", "name"), [("CUDA0", "conda 9222 cuda"), ("Vulkan0", "conda 9222 cpu")])
def test_conda_forge_drives_a_gpu_too_and_github_is_asked_only_once(machine, github, device, name):
    github.status = 429
    offer_conda(machine)
    add_nvidia(machine, works=False)
    plug_in(machine, device)
    said = install(machine)
    assert ("rate limit" in said, LOUD in said, active(machine), len(github.asked)) == (True, False, name, 1)


def spoil(github, fault):
    release, stored = github.pages[f"{REPOSITORY}/releases/tags/b200"], f"/storage/b200/{CPU_ARCHIVE}"
    match fault:
        case "should have":
            github.pages[stored] = github.pages[stored][::-1]
        case "nightly-tag.txt has the SHA-256":
            github.pages["/storage/v2.0.0/nightly-tag.txt"] = b"b100\n"
        case "is larger than":
            github.pages[stored] += b"more"
        case "has no SHA-256 digest":
            release["assets"][0]["digest"] = None
        case "404":
            del github.pages[stored]
        case "has none for this system":
            del release["assets"][0]
        case "not a release":
            github.pages[f"{REPOSITORY}/releases/latest"] = b"<html>"
        case "gave b100 when asked for b200":
            release["tag_name"] = "b100"
        case "names no build":
            github.release("v2.0.0", {"nightly-tag.txt": b"../latest\n"}, latest=True)
        case "tar exited":
            github.release("b200", {CPU_ARCHIVE: b"no archive"})
        case "GLIBC_2.38":
            github.publish("v2.0.0", "b200", NEEDS_GLIBC)
        case "killed by signal 4":
            github.publish("v2.0.0", "b200", "#!/usr/bin/env bash\n[[ $1 == --version ]] || kill -ILL $$\n")


@pytest.mark.parametrize(
    "fault",
    [
        *("should have", "nightly-tag.txt has the SHA-256", "is larger than", "has no SHA-256 digest", "404"),
        *("has none for this system", "not a release", "gave b100 when asked for b200", "names no build"),
        *("tar exited", "GLIBC_2.38", "killed by signal 4"),
    ],
)
def test_a_bad_release_harms_no_installed_engine_and_a_first_install_falls_back(machine, github, fault):
    offer_conda(machine)
    install(machine, "--version", "v1.0.0")
    before = stamp(machine)
    spoil(github, fault)
    assert fault in install(machine, "--upgrade", status=1)
    assert (stamp(machine), len(folders(machine))) == (before, 1)
    shutil.rmtree(machine.cache)
    assert fault in install(machine)
    assert (active(machine), len(folders(machine))) == ("conda 9222 cpu", 1)


@pytest.mark.parametrize(("resumes", "requests"), [(True, 2), (False, 3)])
def test_a_download_that_breaks_off_goes_on_or_starts_again(machine, github, resumes, requests):
    github.resumes = resumes
    github.breaks_once.add(f"/storage/b200/{CPU_ARCHIVE}")
    install(machine)
    assert (active(machine), github.downloads()) == ("b200 ubuntu-x64", [CPU_ARCHIVE] * requests)


def test_only_an_upgrade_replaces_the_engine_and_only_with_another_build(machine, github):
    install(machine)
    before = stamp(machine)
    install(machine, "--upgrade")
    assert (stamp(machine), github.downloads()) == (before, [CPU_ARCHIVE])
    github.publish("v3.0.0", "b300")
    github.asked.clear()
    for arguments in ([], ["--retry"], ["--backend", "cpu"]):
        assert install(machine, *arguments) == ""
    assert (stamp(machine), github.asked) == (before, [])
    assert "snapshots" in install(machine, "--upgrade")
    assert active(machine) == "b300 ubuntu-x64"
    assert stamp(machine)[0] != before[0]
    install(machine, "--version", "v2.0.0")
    assert stamp(machine) == before


def test_an_upgrade_mends_a_damaged_engine_in_a_new_folder(machine):
    install(machine)
    damaged = stamp(machine)[0]
    damaged.write_text(NEEDS_GLIBC)
    install(machine, "--upgrade")
    assert (active(machine), damaged.read_text()) == ("b200 ubuntu-x64", NEEDS_GLIBC)


@pytest.mark.parametrize("version", ["v1.0.0", "1.0.0", "b100", "100"])
def test_a_pin_is_installed_and_holds_for_another_backend(machine, version):
    install(machine, "--version", version)
    assert active(machine) == "b100 ubuntu-x64"
    install(machine, "--backend", "vulkan")
    assert active(machine) == "b100 ubuntu-vulkan-x64"


def test_pinning_the_installed_version_needs_no_network_and_holds(machine, github):
    install(machine)
    github.publish("v3.0.0", "b300")
    github.asked.clear()
    install(machine, "--version", "v2.0.0")
    assert github.asked == []
    install(machine, "--backend", "vulkan")
    assert active(machine) == "b200 ubuntu-vulkan-x64"


def test_a_pin_never_becomes_another_version(machine, github):
    offer_conda(machine, version="300")
    github.publish("v2.0.0", "b200", NEEDS_GLIBC)
    for version, asked in (("v9.9.9", []), ("b999", ["llama.cpp=999=cpu*"]), ("v2.0.0", ["llama.cpp=200=cpu*"])):
        assert f"could not install llama.cpp {version}" in install(machine, "--version", version, status=1)
        assert (specs(machine), folders(machine)) == (asked, [])
    offer_conda(machine, version="200")
    install(machine, "--version", "v2.0.0")
    assert (active(machine), record(machine)["release"]) == ("conda 200 cpu", "v2.0.0")


def test_the_cache_of_the_first_release_counts_as_installed(machine, github):
    offer_conda(machine)
    folder = machine.cache / "engines/9222-cpu"
    create = [machine.bin / "micromamba", "create", "--yes", "--quiet", "--prefix", folder, "llama.cpp=9222=cpu*"]
    subprocess.run(create, check=True, capture_output=True)
    (folder / ".complete").touch()
    (machine.cache / "engine").symlink_to("engines/9222-cpu")
    before, files = stamp(machine), set(machine.cache.rglob("*"))
    for arguments in ([], ["--backend", "cpu"]):
        assert "is old" in install(machine, *arguments)
    assert (github.asked, specs(machine), set(machine.cache.rglob("*"))) == ([], [], files)

    github.status = 503
    assert "is still" in install(machine, "--upgrade")
    assert (stamp(machine), folders(machine)) == (before, [folder])
    github.status = None
    install(machine, "--upgrade")
    assert active(machine) == "b200 ubuntu-x64"
    install(machine, "--version", "9222")
    assert stamp(machine) == before


def test_an_engine_that_was_put_there_by_hand_stays_and_is_never_deleted(machine):
    machine.stub(machine.cache / "engine/bin/llama-server", "echo mine")
    install(machine)
    assert active(machine) == "mine"
    install(machine, "--upgrade")
    assert active(machine) == "b200 ubuntu-x64"
    (moved,) = machine.cache.glob("engines/own-*/bin/llama-server")
    assert "echo mine" in moved.read_text()


def test_a_second_install_waits_for_the_first_and_takes_its_engine(machine, github):
    reached, released = hold_downloads(github)
    with start_install(machine) as first:
        assert reached.wait(60)
        with start_install(machine) as second:
            waiting = second.stderr.readline()
            released.set()
            assert first.communicate(timeout=60)[0] == second.communicate(timeout=60)[0] != ""
    assert ("Waiting" in waiting, github.downloads(), len(folders(machine))) == (True, [CPU_ARCHIVE], 1)


def test_what_a_killed_install_leaves_is_cleared_away(machine, github):
    reached, released = hold_downloads(github)
    with start_install(machine) as killed:
        assert reached.wait(60)
        killed.kill()
    released.set()
    assert not (machine.cache / "engine").exists()
    install(machine)
    assert (active(machine), len(folders(machine))) == ("b200 ubuntu-x64", 1)


@pytest.mark.parametrize(
    ("system", "processor", "folder"),
    [
        ("Linux", "x86_64", "linux-64"),
        ("Linux", "aarch64", "linux-aarch64"),
        ("Darwin", "x86_64", "osx-64"),
        ("Darwin", "arm64", "osx-arm64"),
    ],
)
def test_without_github_or_a_conda_tool_micromamba_is_asked_of_conda_forge_and_verified(
    machine, github, go_offline, system, processor, folder
):
    go_offline()
    machine.platform(system, processor)
    github.before = lambda path: github.pages.update({path: b"#!/bin/sh\n"})
    assert "micromamba cannot be fetched: wrong checksum" in install(machine, "--backend=cpu", status=1)
    (asked,) = set(github.asked)
    assert asked.startswith(f"/conda-forge/{folder}/micromamba-")
    assert not (machine.cache / "bin/micromamba").exists()


def test_a_fetched_micromamba_is_used_again(machine, github, go_offline):
    go_offline()
    offer_conda(machine, tool=machine.cache / "bin/micromamba")
    install(machine)
    assert (active(machine), github.asked) == ("conda 9222 cpu", [])


def test_the_scripts_get_micromamba_for_other_packages_too(machine, github):
    uses_conda = 'source scripts/lib/common.sh && conda_create "$CACHE/other" "llama.cpp=9222=cpu*"'
    machine.stub(machine.root / "scripts/other.sh", uses_conda)
    assert "micromamba cannot be fetched" in machine.run("other.sh", status=1).stderr
    assert github.asked[0].startswith("/conda-forge/linux-64/micromamba-")
    offer_conda(machine, tool=machine.cache / "bin/micromamba")
    machine.run("other.sh")
    assert (machine.cache / "other/conda-meta").is_dir()


def test_the_real_engine_passes_the_trial(machine):
    assert "generated the right tokens" in machine.run(WARMLINE, "engine", "check", ENGINE).stdout


def test_the_trial_names_each_probe_that_a_real_engine_fails(machine):
    altered = f'unset LLAMA_SERVER_SLOTS_DEBUG\nexec "{ENGINE}" "$@" --slot-save-path "{machine.bin}"'
    machine.stub("llama-server", altered)
    said = machine.run(WARMLINE, "engine", "check", status=1).stderr
    assert said.endswith(": it cannot save and restore a slot, and it hides its slots' text\n")


@pytest.mark.parametrize(("fault", "cause"), [("old driver", "unsupported toolchain"), ("old card", "no kernel image")])
def test_a_cuda_build_that_the_driver_cannot_run_gives_way_to_vulkan(machine, github, fault, cause):
    add_nvidia(machine, "12.4")
    plug_in(machine, "Vulkan0")
    offer_conda(machine)
    afflict(machine, {"cuda": fault})
    said = install(machine)
    assert ("the driver cannot run its code on CUDA0: CUDA error" in said, cause in said) == (True, True)
    assert (active(machine), LOUD in said) == ("b200 ubuntu-vulkan-x64", False)
    assert [name for name in github.downloads() if "b100" in name] == []
    afflict(machine, {})
    install(machine, "--backend=cuda")
    assert (github.downloads()[-1], record(machine)["backend"]) == ("llama-b200-bin-ubuntu-vulkan-x64.tar.gz", "cuda")


def test_an_earlier_release_with_an_older_toolkit_keeps_cuda(machine, github):
    github.publish("v1.0.0", "b100", kinds={"ubuntu-cuda-12.4-x64": "CUDA0"})
    add_nvidia(machine, "12.4")
    afflict(machine, {"cuda-12.8": "old driver"})
    install(machine)
    assert active(machine) == "b100 ubuntu-cuda-12.4-x64"


@pytest.mark.parametrize(
    ("fault", "cause"),
    [("plain text", "special tokens in a message"), ("garbage", "wrong tokens on CUDA0"), ("crash", "illegal memory")],
)
def test_a_release_that_fails_its_trial_gives_way_to_an_earlier_one_unless_it_is_pinned(machine, fault, cause):
    add_nvidia(machine)
    afflict(machine, {"b200": fault})
    assert cause in install(machine, "--version=v2.0.0", "--backend=cuda", status=1)
    assert cause in install(machine)
    assert (active(machine), record(machine)["pinned"]) == ("b100 ubuntu-cuda-12.8-x64", False)


def test_a_conda_build_that_fails_the_probes_gives_way_to_the_tested_one(machine, go_offline):
    go_offline()
    offer_conda(machine)
    offer_conda(machine, version="13000")
    afflict(machine, {"13000": "plain text"})
    install(machine)
    assert (specs(machine), active(machine)) == (["llama.cpp=*=cpu*", "llama.cpp=9222=cpu*"], "conda 9222 cpu")


@pytest.mark.parametrize("named", [[], ["--backend=cuda"]])
def test_an_upgrade_never_replaces_a_working_engine_with_a_broken_or_an_older_one(machine, github, named):
    add_nvidia(machine)
    install(machine)
    before = stamp(machine)
    github.publish("v3.0.0", "b300")
    afflict(machine, {"b300": "crash"})
    assert "unchanged" in install(machine, "--upgrade", *named, status=1)
    github.publish("v4.0.0", "b400", engine("finds no device"))
    assert "unchanged" in install(machine, "--upgrade", *named, status=1)
    assert stamp(machine) == before
    assert [name for name in github.downloads() if "b100" in name] == []


@pytest.mark.parametrize("again", [[], ["--upgrade"]])
def test_an_installed_build_that_cannot_run_is_replaced(machine, again):
    install(machine, "--backend=cuda")
    add_nvidia(machine, "12.4")
    afflict(machine, {"cuda": "old driver"})
    said = install(machine, *again)
    assert ("The installed engine is of no use here" in said, LOUD in said) == (True, True)
    assert active(machine) == "b200 ubuntu-x64"
    assert "unsupported toolchain" in install(machine)
    afflict(machine, {})
    assert LOUD not in install(machine, "--retry")
    assert active(machine) == "b200 ubuntu-cuda-12.8-x64"


def test_a_named_backend_that_cannot_run_here_is_an_error(machine):
    install(machine, "--backend=cuda")
    add_nvidia(machine, works=False)
    assert "finds no device" in install(machine, "--backend=cuda", status=1)
    plug_in(machine, "CUDA0")
    afflict(machine, {"cuda": "old driver"})
    assert "--backend auto" in install(machine, "--backend=cuda", status=1)


def test_an_installed_build_that_only_fails_a_probe_stays_until_an_upgrade(machine):
    install(machine)
    afflict(machine, {"b200": "plain text"})
    assert "--upgrade replaces it: it reads the special tokens" in install(machine)
    assert active(machine) == "b200 ubuntu-x64"
    install(machine, "--upgrade")
    assert active(machine) == "b100 ubuntu-x64"


def test_a_full_gpu_is_held_against_no_build(machine, github):
    add_nvidia(machine)
    afflict(machine, {"cuda": "full"})
    assert "CUDA0 has no room for a trial" in install(machine, status=1)
    afflict(machine, {})
    install(machine)
    before = stamp(machine)
    afflict(machine, {"cuda": "full"})
    assert "was not tried" in install(machine)
    assert (stamp(machine), record(machine)["backend"], len(github.downloads())) == (before, "cuda", 2)


@pytest.fixture
def tree(machine):
    """A CMake project that makes a stand-in llama-server, and the real cmake and git behind stubs."""
    for tool in ("cmake", "git"):
        machine.stub(tool, f'PATH="{os.environ["PATH"]}" exec {tool} "$@"')
    folder = machine.root / "my $ource"
    folder.mkdir()
    (folder / "server").write_text(engine("compiled", "CUDA0"))
    (folder / "server").chmod(0o755)
    (folder / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.14)\nproject(stand_in NONE)\nfile(COPY server DESTINATION .)\n"
        "add_custom_target(llama-server COMMAND mkdir -p bin COMMAND cp server bin/llama-server)\n"
    )
    return folder


@pytest.mark.parametrize(
    ("backend", "option"),
    [("auto", ""), ("cuda", " -DGGML_CUDA=ON"), ("hip", " -DGGML_HIP=ON"), ("vulkan", " -DGGML_VULKAN=ON")],
)
def test_a_folder_of_source_is_compiled_natively_with_no_network(machine, github, tree, backend, option):
    install(machine, "--source", tree.name, "--backend", backend)
    build = machine.cache / "engines/.work/build"
    assert machine.calls("cmake") == [
        f"-S {tree} -B {build} -DCMAKE_BUILD_TYPE=Release -DBUILD_SHARED_LIBS=OFF -DGGML_NATIVE=ON "
        "-DLLAMA_BUILD_TESTS=OFF -DLLAMA_BUILD_EXAMPLES=OFF -DLLAMA_BUILD_UI=OFF -DLLAMA_USE_PREBUILT_UI=OFF "
        f"-DLLAMA_OPENSSL=OFF -DLLAMA_CURL=OFF{option}",
        f"--build {build} --target llama-server --parallel 2",
    ]
    assert (active(machine), github.asked) == ("compiled", [])


def test_compiling_again_changes_the_engine_only_if_it_gives_another_that_works(machine, tree):
    add_nvidia(machine)
    install(machine, "--source", tree)
    before = stamp(machine)
    assert record(machine)["backend"] == "cuda"
    install(machine, "--source", tree)
    for program, cause in ((NEEDS_GLIBC, "does not start"), (engine("blind"), "finds no device")):
        (tree / "server").write_text(program)
        assert cause in install(machine, "--source", tree, status=1)
    assert stamp(machine) == before
    (tree / "server").write_text(engine("changed", "CUDA0"))
    install(machine, "--source", tree)
    assert (active(machine), before[0].read_text()) == ("changed", engine("compiled", "CUDA0"))
    (tree / "CMakeLists.txt").write_text("message(FATAL_ERROR unfit)")
    assert "cmake exited with status 1" in install(machine, "--source", tree, status=1)
    assert active(machine) == "changed"


@pytest.mark.parametrize("source", ["v2.0.0", "latest"])
def test_a_tag_is_compiled_if_its_clone_is_the_commit_that_the_api_names(machine, github, tree, source):
    def git(*arguments):
        command = [machine.bin / "git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments]
        return subprocess.check_output(command, cwd=tree, env=machine.env, text=True).strip()

    for arguments in (["init"], ["add", "."], ["commit", "-m", "all"], ["tag", "-a", "v2.0.0", "-m", "release"]):
        git(*arguments)
    github.pages[REPOSITORY] = {"clone_url": tree.as_uri()}
    commit = github.pages[f"{REPOSITORY}/commits/tags/v2.0.0"] = {"sha": "0" * 40}
    assert "is not the commit" in install(machine, "--source", source, status=1)
    assert machine.calls("cmake") == []
    commit["sha"] = git("rev-parse", "HEAD")
    install(machine, "--source", source)
    assert (active(machine), record(machine)["tag"]) == ("compiled", "v2.0.0")


@pytest.mark.parametrize(
    ("arguments", "status", "cause"),
    [
        (["--backend"], 2, "--backend"),
        (["--backend", "tpu"], 2, "unknown backend 'tpu'"),
        (["--backend", "metal"], 1, "Apple silicon only"),
        (["--frob"], 2, "--frob"),
        (["--version", "../latest"], 2, "is no tag"),
        (["--version", ""], 2, "is no tag"),
        (["--source", ""], 2, "a folder or a tag"),
        (["--source", "no such folder"], 1, "neither a folder nor a tag"),
        (["--source", "scripts"], 1, "has no CMakeLists.txt"),
        (["--source", "b1", "--version", "b2"], 2, "excludes"),
    ],
)
def test_bad_arguments_are_refused_with_their_cause(machine, github, arguments, status, cause):
    assert cause in install(machine, *arguments, status=status)
    assert github.asked == []


def test_serve_fetches_a_missing_engine_but_not_for_a_model_that_it_would_refuse(machine, tmp_path):
    def serve(model, *flags):
        command = [WARMLINE, "serve", "--model", model, *flags, "--listen", "0", "--admin-listen", "0"]
        env = machine.env | {"HF_HUB_OFFLINE": "1"}
        return subprocess.run(command, cwd=tmp_path, env=env, capture_output=True, text=True, timeout=60).stderr

    assert "missing.gguf" in serve("missing.gguf")
    assert "maker/absent" in serve("hf:maker/absent")
    assert not machine.cache.exists()
    (tmp_path / "m.gguf").write_text("GGUF")
    assert "Installed" in serve("m.gguf", "--data-dir", "/dev/null/data")
    assert active(machine)
    assert "==>" not in serve("m.gguf", "--data-dir", "/dev/null/data")
