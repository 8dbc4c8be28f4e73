import shutil

import pytest


@pytest.fixture(autouse=True)
def bare_debian(machine):
    machine.stub("id", "echo 0")
    machine.stub("cmake", "mkdir -p build && touch build/build.ninja")
    machine.stub("apt-cache", "echo '  Candidate: 1.74.0.3'")
    machine.stub("apt-get", 'if [[ $1 == install ]]; then printf "installed %s\\n" "$@" >>"$HOME/packages"; fi')
    machine.stub("dpkg-deb", 'mkdir -p "$3/usr/include" && touch "$3/usr/include/msgpack.hpp"')
    machine.stub("dpkg-query", 'echo "installed libboost1.74-dev"; cat "$HOME/packages" 2>/dev/null || true')


def test_a_second_build_installs_and_configures_nothing(machine):
    machine.run("build.sh", "--no-engine")
    assert "librocksdb-dev" in machine.calls("apt-get")[1].split()
    machine.run("build.sh", "--no-engine")
    assert machine.calls("apt-get") == []
    assert [call.split()[0] for call in machine.calls("cmake")] == ["--build"]


@pytest.mark.parametrize(("default", "package"), [("1.74.0.3", "libboost1.81-dev"), ("1.83.0.2", "libboost-dev")])
def test_the_default_boost_is_taken_where_it_is_new_enough(machine, default, package):
    machine.stub("apt-cache", f"echo '  Candidate: {default}'")
    machine.run("build.sh", "--no-engine")
    assert package in machine.calls("apt-get")[1].split()


def test_msgpack_is_unpacked_without_root_where_installing_it_would_remove_boost(machine):
    machine.run("build.sh", "--no-engine")
    assert [call.split()[0] for call in machine.calls("apt-get") if "msgpack" in call] == ["download"]
    shutil.rmtree(machine.root / "build-msgpack")
    machine.stub("id", "echo 1000")
    machine.run("build.sh", "--no-engine")
    assert (machine.root / "build-msgpack/usr/include/msgpack.hpp").exists()


def test_msgpack_is_installed_where_the_default_boost_is_new_enough(machine):
    machine.stub("apt-cache", "echo '  Candidate: 1.83.0.2'")
    machine.run("build.sh", "--no-engine")
    assert [call.split()[0] for call in machine.calls("apt-get") if "msgpack" in call] == ["install"]
    assert not (machine.root / "build-msgpack").exists()


def test_a_failed_download_of_msgpack_stops_the_build_and_is_tried_again_with_new_package_lists(machine):
    machine.stub("apt-get", "[[ $1 != download ]]")
    assert "could not download" in machine.run("build.sh", "--no-engine", status=1).stderr
    assert [call.split()[0] for call in machine.calls("apt-get")[2:]] == ["download", "update", "download"]
    machine.stub("apt-get")
    machine.run("build.sh", "--no-engine")
    assert (machine.root / "build-msgpack/usr/include/msgpack.hpp").exists()


def test_an_ordinary_user_installs_through_sudo(machine):
    machine.stub("id", "echo 1000")
    assert "sudo is missing" in machine.run("build.sh", "--no-engine", status=1).stderr
    machine.stub("sudo")
    machine.run("build.sh", "--no-engine")
    assert "apt-get install" in machine.calls("sudo")[1]


def test_macos_installs_what_homebrew_lacks(machine):
    machine.platform("Darwin", "arm64")
    machine.stub("brew", "if [[ $1 == list ]]; then echo cmake; fi")
    machine.run("build.sh", "--no-engine")
    installed = machine.calls("brew")[1].split()
    assert "rocksdb" in installed
    assert "cmake" not in installed


@pytest.mark.parametrize("status", [0, 1])
def test_a_build_installs_the_engine_and_only_warns_if_that_fails(machine, status):
    machine.stub(machine.root / "build/warmline", f"exit {status}")
    assert ("has no bundled engine" in machine.run("build.sh").stderr) == bool(status)
    assert machine.calls("warmline") == ["engine install"]


def test_a_script_that_runs_the_program_builds_it_first_and_gets_only_what_that_prints(machine):
    machine.stub(machine.root / "scripts/other.sh", 'source scripts/lib/common.sh && run_warmline engine install "$@"')
    machine.stub("cmake", "echo compiling")
    machine.stub(machine.root / "build/warmline", "echo path")
    assert machine.run("other.sh", "--backend", "cpu", "--retry").stdout == "path\n"
    assert machine.calls("warmline") == ["engine install --backend cpu --retry"]
    machine.stub("cmake", "exit 1")
    machine.run("other.sh", status=1)
    assert machine.calls("warmline") == []


def test_the_tests_get_the_engine_and_a_failure_is_passed_on(machine):
    # The program that installs the engine is there only once it has been compiled.
    machine.stub(machine.root / "compiled", "echo bundled")
    compiles = "if [[ $1 == --build ]]; then cp compiled build/warmline; fi"
    machine.stub("cmake", f"mkdir -p build && touch build/build.ninja; {compiles}")
    machine.stub(machine.cache / "venv/bin/pip")
    machine.stub(machine.cache / "venv/bin/python", 'if [[ $2 == pytest ]]; then echo "$LLAMA_SERVER"; exit 3; fi')
    machine.stub(machine.root / "scripts/install-tools.sh")
    for command in ("ctest", "node", "npm"):
        machine.stub(command)
    assert machine.run("test.sh", status=3).stdout == "bundled\n"
    assert "-DWARMLINE_TESTS=ON -DWARMLINE_WERROR=ON" in machine.calls("cmake")[0]
    machine.run("test.sh", status=3)
    assert machine.calls("python") == ["-m pytest --numprocesses 2"]
