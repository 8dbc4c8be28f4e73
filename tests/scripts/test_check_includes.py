import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).parents[2] / "scripts" / "check_includes.py"


def check(root, source, line):
    (root / source).parent.mkdir(parents=True)
    (root / source).write_text(f"#pragma once\n{line}\n")
    return subprocess.run([sys.executable, SCRIPT], cwd=root, capture_output=True, text=True)


@pytest.mark.parametrize(
    ("source", "line", "reason"),
    [
        ("base/a.hpp", '#include "transcript/tokens.hpp"', "base/ must not depend on transcript/"),
        ("proxy/turn/a.cpp", '#include "tools/format.hpp"', "proxy/ must not depend on tools/"),
        ("router/a.hpp", '#include "workers/engine.hpp"', "router/ must not depend on workers/"),
        ("proxy/models/a.cpp", '#include "proxy/turn/turn.hpp"', "proxy/models/ must not depend on proxy/turn"),
        ("proxy/turn/a.cpp", '#include "proxy/application.hpp"', "proxy/turn/ must not depend on proxy/"),
        ("proxy/turn/a.cpp", '#include "workers/batching/engine.hpp"', "only through workers/engine.hpp"),
        ("proxy/hosts/a.cpp", '#include "workers/host/engine.hpp"', "only through workers/engine.hpp"),
        ("proxy/request/a.cpp", '#include "proxy/hosts/mover.hpp"', "proxy/request/ must not depend on proxy/hosts"),
        ("workers/host/a.cpp", '#include "workers/llama/client.hpp"', "only through workers/engine.hpp"),
        ("router/a.cpp", '#include "../proxy/serve.hpp"', "from the project's root"),
        ("proxy/new/a.cpp", '#include "proxy/http/server.hpp"', "a new folder"),
        ("proxy/turn/a.cpp", 'if (name == "vLLM") {}', "must name no engine"),
    ],
)
def test_a_wrong_line_is_named(tmp_path, source, line, reason):
    ended = check(tmp_path, source, line)
    assert ended.returncode == 1 and ended.stdout.startswith(f"{source}:2: ") and reason in ended.stdout


@pytest.mark.parametrize(
    ("source", "header"),
    [
        ("proxy/turn/a.cpp", "proxy/models/fleet.hpp"),
        ("proxy/hosts/a.cpp", "workers/host/protocol.hpp"),
        ("workers/engine_kinds.cpp", "workers/new/engine.hpp"),
        ("workers/new/a.cpp", "workers/snapshots/files.hpp"),
    ],
)
def test_an_include_that_runs_the_right_way_passes(tmp_path, source, header):
    assert check(tmp_path, source, f'#include "{header}"').returncode == 0


def test_a_crowded_folder_is_named(tmp_path):
    assert check(tmp_path, "router/a.hpp", "").returncode == 0
    for number in range(32):
        (tmp_path / "router" / f"{number}.cpp").touch()
    ended = subprocess.run([sys.executable, SCRIPT], cwd=tmp_path, capture_output=True, text=True)
    assert (ended.returncode, ended.stdout) == (1, "router/ has 33 files, and may have 32\n")
