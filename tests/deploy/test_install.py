"""`cmake --install`. scripts/check-packages.sh covers the packages and a fresh clone."""

import os
import shutil
import subprocess

import pytest

from tests.deploy.tools import run, tool
from tests.helpers.lab import ENGINE, ROOT, WARMLINE


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    staging = tmp_path_factory.mktemp("install")
    run("cmake", "--install", WARMLINE.parent, "--prefix", "/prefix", env=os.environ | {"DESTDIR": str(staging)})
    assert [each.name for each in staging.iterdir()] == ["prefix"]
    return staging / "prefix"


def test_the_installed_program_names_the_installed_way_to_an_engine(prefix, tmp_path, models):
    env = {"PATH": str(prefix / "bin"), "WARMLINE_CACHE": str(tmp_path)}
    (tmp_path / "service.yaml").write_text(f"models: [{{name: m, launch: {{model: '{models('attention')}'}}}}]")
    command = ["warmline", "serve", "--config", "service.yaml", "--listen", "0", "--admin-listen", "0"]
    result = subprocess.run(command, env=env, cwd=tmp_path, capture_output=True, text=True, timeout=60)
    assert result.returncode == 1
    assert f"run WARMLINE_CACHE={tmp_path} warmline engine install" in result.stderr
    assert "--backend" in run(prefix / "bin/warmline", "engine", "install", "--help")


def test_the_installed_program_holds_a_conversation_on_the_service_config(prefix, models):
    config = prefix / "share/warmline/examples/service.yaml"
    command = [ROOT / "tests/deploy/converse.sh", prefix / "bin/warmline", config, models("attention")]
    run(*command, env=os.environ | {"PATH": f"{ENGINE.parent}:{os.environ['PATH']}"})


def test_actionlint_finds_no_fault_in_the_release_workflow():
    run(tool("actionlint"), ROOT / ".github/workflows/release.yml")


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
@pytest.mark.parametrize("folder", ["lib/systemd/system", "share/systemd/user"])
def test_systemd_finds_no_fault_in_the_units(prefix, tmp_path, folder):
    unit = tmp_path / "warmline.service"
    text = (prefix / folder / unit.name).read_text()
    unit.write_text(text.replace("ExecStart=warmline", f"ExecStart={prefix}/bin/warmline"))
    result = subprocess.run(["systemd-analyze", "verify", unit], capture_output=True, text=True, timeout=60)
    assert (result.returncode, unit.name in result.stderr) == (0, False), result.stderr
