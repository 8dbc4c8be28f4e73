"""`warmline verify` passes a right cache, fails a wrong one, and leaves the user's things alone."""

import json
import signal
import socket
from pathlib import Path

import pytest

from tests.helpers import cli, faulty_engine, web
from tests.helpers.lab import ENGINE
from tests.helpers.launching import EXACT
from tests.helpers.stand_in import StandIn
from tests.helpers.verifying import report_of, start, verdicts, verify
from tests.stress.process import family

SHORT = ("--tokens", 300)


@pytest.fixture
def scratch(tmp_path):
    """The command's temporary folder, which it must leave empty."""
    folder = tmp_path / "scratch"
    folder.mkdir()
    yield folder
    assert list(folder.iterdir()) == []


def launch_flags(engine=ENGINE):
    return [*SHORT, "--context", 3072, "--engine", engine, "--", *EXACT]


def test_a_right_cache_passes(scratch, models):
    report = report_of(scratch, "--model", models("hybrid"), *launch_flags())
    assert verdicts(report) == ["passed"] * 5
    assert list(report["costs"]) == ["cold turn", "warm turn", "save", "restore", "restored turn"]


def test_a_made_up_model_has_the_stated_kv_and_moves_between_replicas(scratch):
    report = report_of(scratch, "--made-up", "1KiB", "--replicas", 2, *launch_flags(), "-ctk", "f16", "-ctv", "f16")
    assert verdicts(report) == ["passed"] * 4 + ["skipped"]
    costs = report["costs"]
    assert 1 < costs["save"]["bytes"] / (1024 * costs["warm turn"]["tokens"]) < 1.1


@pytest.mark.parametrize(
    ("fault", "expected", "note"),
    [
        ("swap", ["passed", "failed", "failed", "passed", "passed"], "it differs from a fresh prefill"),
        ("damage", ["passed", "failed", "failed", "passed", "passed"], "it differs from a fresh prefill"),
        ("lose", ["passed", "failed", "failed", "passed", "passed"], "it was served cold (restore_failed)"),
        ("missplice", ["failed"] * 5, "it differs from a fresh prefill"),
    ],
)
def test_a_wrong_cache_fails(scratch, tmp_path, models, fault, expected, note):
    engine = faulty_engine.write(tmp_path, fault)
    report = report_of(scratch, "--model", models("attention"), *launch_flags(engine), status=1)
    assert verdicts(report) == expected
    assert report["checks"]["restored"]["note"] == note


def test_a_config_lends_only_its_engine_and_the_report_names_nothing_of_it(scratch, tmp_path, models):
    model = tmp_path / "secret-weights.gguf"
    model.symlink_to(models("sliding"))
    launch = {"model": str(model), "context": 3072, "args": [*EXACT, "--alias", "secret-alias"]}
    with socket.create_server(("127.0.0.1", 0)) as others:
        address = f"127.0.0.1:{others.getsockname()[1]}"
        config = {
            "listen": address,
            "data_dir": "data",
            "engine": {"binary": str(ENGINE)},
            "cluster": {"valkey": f"redis://{address}", "secret": "secret-0123456789abcdef"},
            "snapshots": {"remote": f"file://{tmp_path}/remote"},
            "tracing": {"endpoint": address},
            "tenants": [{"name": "secret-team", "api_key": "secret-key-0123456789"}],
            "models": [{"name": "other", "workers": [address]}, {"name": "secret-model", "launch": launch}],
        }
        file = tmp_path / "warmline.yaml"
        file.write_text(json.dumps(config))
        text = verify(scratch, "--config", file, "--only", "secret-model", *SHORT)
        others.setblocking(False)
        with pytest.raises(BlockingIOError):
            others.accept()
    assert {path.name for path in tmp_path.iterdir()} == {model.name, file.name, scratch.name}
    assert text.endswith("PASSED: 5 passed, 0 failed, 0 skipped\n")
    assert "--flash-attn off" in text
    assert [word for word in ("secret", "/", "127.0.0.1", "password") if word in text] == []


def test_an_attached_engine_that_was_used_is_taken_only_when_asked(scratch, lab):
    engine = lab.engine(context=3072)
    engine.request("/completion", {"prompt": "Someone's conversation", "n_predict": 1}).ok()
    before = engine.slots()
    flags = ("--worker", engine.url, "--data-dir", lab.folder, *SHORT)
    assert "--evict" in cli.run("verify", *flags, status=2, TMPDIR=str(scratch))
    assert engine.slots() == before
    assert verdicts(report_of(scratch, *flags, "--evict")) == ["passed", "passed", "skipped", "passed", "passed"]
    assert list(lab.snapshots.iterdir()) == []


def test_an_engine_that_can_show_nothing_does_not_pass(scratch, lab):
    report = report_of(scratch, "--worker", lab.adopt(StandIn()).url, status=3)
    assert verdicts(report) == ["skipped"] * 5
    assert list(report["costs"]) == ["cold turn", "warm turn"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/cmdline").read_bytes() != b""  # a zombie has none
    except OSError:
        return False


def test_an_interrupt_leaves_no_process(scratch, models):
    with start(scratch, "--model", models("attention"), *launch_flags()) as process:
        next(line for line in process.stderr if "noise" in line)
        started = family(process.pid)
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 1
        assert process.stdout.read() == ""
    assert len(started) > 2
    web.until(lambda: not any(map(is_running, started)), "the server and its engine to end")


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ((), "nothing to verify"),
        (("--made-up", "1500"), "--made-up: give a whole number of KiB"),
        (("--made-up", "1KiB", "--only", "nope"), "the models are made-up"),
    ],
)
def test_bad_arguments_are_named(scratch, flags, cause):
    assert cause in cli.run("verify", *flags, status=2, TMPDIR=str(scratch))
