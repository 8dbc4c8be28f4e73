import json
import subprocess
import sys

import pytest

FILES = {
    ".clang-tidy": "Checks: '*'\n",
    "lib/a.cpp": '#include "lib/a.h"\n',
    "lib/a.h": '#include "deep.h"\n',
    "lib/deep.h": "",
    "lib/b.cpp": "#include <string>\n",
}


@pytest.fixture(autouse=True)
def project(machine):
    (machine.root / "lib").mkdir()
    for name, text in FILES.items():
        (machine.root / name).write_text(text)
    compile_with(machine, a="-DA", b="-DB")
    machine.stub("tidy", 'for word; do if [[ $word == *.cpp ]] && grep -q bad "$word"; then exit 1; fi; done')


def compile_with(machine, **flags):
    database = [
        {"file": str(machine.root / f"lib/{name}.cpp"), "command": f"c++ {flag} -o {name}.o -c {name}.cpp"}
        for name, flag in flags.items()
    ]
    (machine.root / "compile_commands.json").write_text(json.dumps(database))


def checked(machine, *files, status=0):
    machine.log.write_text("")
    command = [sys.executable, "scripts/tidy.py", "--clang-tidy", "tidy", "--build", ".", "--cache", machine.cache]
    result = subprocess.run([*command, *(files or ["lib/a.cpp", "lib/b.cpp"])], cwd=machine.root, env=machine.env)
    assert result.returncode == status
    return sorted(call.rpartition("/")[2] for call in machine.calls("tidy") if call != "--version")


@pytest.mark.parametrize(
    ("edited", "again"), [("lib/b.cpp", ["b.cpp"]), ("lib/deep.h", ["a.cpp"]), (".clang-tidy", ["a.cpp", "b.cpp"])]
)
def test_only_sources_whose_inputs_changed_are_checked_again(machine, edited, again):
    assert checked(machine) == ["a.cpp", "b.cpp"]
    (machine.root / edited).write_text("edited\n")
    assert checked(machine) == again


def test_a_failure_is_never_cached(machine):
    (machine.root / "lib/b.cpp").write_text("bad\n")
    checked(machine, status=1)
    assert checked(machine, status=1) == ["b.cpp"]


def test_a_header_is_checked_through_a_source_that_includes_it(machine):
    assert checked(machine, "lib/deep.h") == ["a.cpp"]


def test_sources_that_are_compiled_alike_are_checked_as_one(machine):
    compile_with(machine, a="-DSAME", b="-DSAME")
    assert checked(machine) == ["joined.cpp -- -DSAME"]
    assert checked(machine) == []


def test_a_finding_in_joined_sources_is_traced_to_its_own(machine):
    compile_with(machine, a="-DSAME", b="-DSAME")
    (machine.root / "lib/b.cpp").write_text("bad\n")
    assert checked(machine, status=1) == ["a.cpp", "b.cpp", "joined.cpp -- -DSAME"]
    assert checked(machine, status=1) == ["b.cpp"]


def test_a_folder_with_its_own_checks_is_not_joined(machine):
    compile_with(machine, a="-DSAME", b="-DSAME")
    (machine.root / "lib/.clang-tidy").write_text("Checks: 'misc-*'\n")
    assert checked(machine) == ["a.cpp", "b.cpp"]
