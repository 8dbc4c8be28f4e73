import pytest


@pytest.fixture(autouse=True)
def stub_the_steps(machine):
    machine.stub(machine.root / "scripts/build.sh")
    machine.stub(machine.root / "scripts/fetch-model.sh", "echo default.gguf")
    machine.stub(machine.root / "build/warmline")
    (machine.root / "launched.yaml").write_text("models: [{name: m, launch: {model: m.gguf}}]\n")
    (machine.root / "attached.yaml").write_text("# launch: no\nmodels: [{name: m, workers: []}]\n")


@pytest.mark.parametrize(
    ("arguments", "defaults", "installs_engine"),
    [
        ("", "--model default.gguf --replicas 2", True),
        ("--slots 4", "--model default.gguf --replicas 2", True),
        ("--replicas=3", "--model default.gguf", True),
        ("--model mine.gguf", "--replicas 2", True),
        ("--model mine.gguf --worker URL", "--replicas 2", True),
        ("--engine mine", "--model default.gguf --replicas 2", False),
        ("--worker URL", "", False),
        ("--config launched.yaml", "", True),
        ("--config=launched.yaml", "", True),
        ("--config attached.yaml", "", False),
        ("--config missing.yaml", "", False),
        ("--help", "", False),
    ],
)
def test_only_what_the_arguments_leave_open_is_fetched_and_set(machine, arguments, defaults, installs_engine):
    machine.run("run.sh", *arguments.split())
    *before, serve = machine.calls("warmline")
    assert serve.split() == f"serve {defaults} {arguments}".split()
    assert before == (["engine install"] if installs_engine else [])
    assert bool(machine.calls("fetch-model.sh")) == ("default.gguf" in defaults)


@pytest.mark.parametrize("step", ["scripts/build.sh", "build/warmline", "scripts/fetch-model.sh"])
def test_a_failed_step_stops_the_run(machine, step):
    machine.stub(machine.root / step, "exit 1")
    machine.run("run.sh", status=1)
    assert not any(call.startswith("serve") for call in machine.calls("warmline"))
