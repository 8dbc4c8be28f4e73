"""The everyday commands of a workstation."""

import re

import pytest

from tests.helpers import cli
from tests.helpers.lab import WARMLINE, Service
from tests.helpers.launching import launched, launching, loaded
from tests.helpers.stand_in import StandIn


def hello(model):
    return {"model": model, "max_tokens": 1, "messages": [{"role": "user", "content": "Hello"}]}


def test_logs_are_followed_the_last_turn_is_explained_and_all_models_unload(lab):
    models = [launched(name, lab.models("attention"), context=512) for name in "abc"]
    proxy = launching(lab, models, loading={})
    proxy.chat(hello("a")).ok()
    follower = lab.adopt(Service(lab.folder, "follower"))
    follower.spawn([WARMLINE, "logs", "-f", "-n", 1, "--admin", proxy.admin_port])
    follower.wait_for(lambda: "==> a-0 <==" in follower.stdout.read_text(), "the first model's log")
    last = proxy.report(proxy.chat(hello("b")).ok())
    assert cli.ask(proxy, "explain")["id"] == last["id"]

    assert "say what to unload" in cli.tell(proxy, "models", "unload", status=2)
    assert cli.tell(proxy, "models", "unload", "--all") == "a is unloaded.\nb is unloaded.\n"
    assert not loaded(proxy) and cli.ask(proxy, "models", "unload", "--all") == {"models": []}

    def followed():
        parts = re.findall(r"(?ms)^==> b-0 <==\n(.*?)(?=^==> |\Z)", follower.stdout.read_text())
        return "".join(parts)

    follower.wait_for(lambda: followed() == cli.tell(proxy, "logs", "b", "-n", 10_000) != "", "each line, once")


def test_the_model_table_has_only_the_columns_that_some_model_fills(lab):
    admin = lab.adopt(StandIn())
    fitted = {"name": "a", "group": "helpers", "slots": 2, "devices": ["CUDA0", "CUDA1"], "spilled_bytes": 3 << 29}
    admin.pages["/api/models"] = {"models": [fitted, {"name": "b"}]}
    table = cli.run("models", "ls", "--admin", admin.port)
    assert re.search(r"^a +- +- +helpers +- +2 +CUDA0, CUDA1 +1.5 GiB ", table, re.MULTILINE)
    admin.pages["/api/models"] = {"models": [{"name": "b", "spilled_bytes": 0}]}
    assert re.match(r"MODEL +STATE +KIND +CONTEXT +REQUESTS ", cli.run("models", "ls", "--admin", admin.port))


@pytest.mark.parametrize(
    ("typed", "hint"),
    [
        ("stauts", "Did you mean 'warmline status'?"),
        ("lgos -f", "Did you mean 'warmline logs'?"),
        ("model ls", "Did you mean 'warmline models'?"),
        ("models list", "Did you mean 'warmline models ls'?"),
        ("unload m", "Did you mean 'warmline models unload'?"),
        ("serve --modle m.gguf", "Did you mean '--model'?"),
        ("launch claude --continue", "See 'warmline launch --help'."),
        ("cache xyzzy", "It has: ls, purge."),
        ("models load", "MODEL is required"),
    ],
)
def test_a_mistyped_command_gets_a_hint(typed, hint):
    assert hint in cli.run(*typed.split(), status=2)
