"""Models named as hf:OWNER/REPO:QUANT, from a local stand-in for the hub."""

import hashlib
import socket

import pytest
from gguf import GGUFReader, GGUFWriter

from tests.helpers import cli
from tests.helpers.edge import ask
from tests.helpers.hub import COMMIT, REPOSITORY, Hub
from tests.helpers.lab import ENGINE
from tests.helpers.launching import engines_of, serving
from tests.models import projector
from tests.models.gguf_file import gguf_file


def variables(lab, hub, token=""):
    home = lab.folder / "hf"
    paths = {"HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_TOKEN_PATH": home / "token"}
    return {"HF_ENDPOINT": hub.url, "HF_TOKEN": token, "HF_HUB_OFFLINE": ""} | {k: str(v) for k, v in paths.items()}


def refusal(lab, name, env):
    places = ["--listen", 0, "--admin-listen", 0, "--data-dir", lab.folder / "data", "--engine", ENGINE]
    return cli.run("serve", "--model", name, *places, status=1, **env)


def served_file(lab, name, env):
    proxy = serving(lab, "--model", name, env=env)
    (words,) = engines_of(proxy).values()
    proxy.stop()
    return next(word for word in words if word.endswith(".gguf")).split("/snapshots/")[1]


def draft_head(lab):
    with gguf_file(lab.folder / "head.gguf", "eagle3"):
        pass
    return (lab.folder / "head.gguf").read_bytes()


def in_parts(file, folder):
    reader = GGUFReader(file)
    writer = GGUFWriter(
        folder / "tiny-Q8_0.gguf", reader.fields["general.architecture"].contents(), split_max_tensors=9
    )
    for name, field in reader.fields.items():
        if not name.startswith("GGUF.") and name != "general.architecture":
            writer.add_key_value(name, field.contents(), field.types[0], field.types[-1] if field.types[1:] else None)
    for tensor in reader.tensors:
        writer.add_tensor(tensor.name, tensor.data)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return {f"Q8_0/{part.name}": part.read_bytes() for part in sorted(folder.glob("tiny-Q8_0-*.gguf"))}


def test_split_files_and_the_projector_come_over_a_bad_link_into_the_usual_cache(lab):
    model = lab.models("attention")
    files = in_parts(model, lab.folder) | {"mmproj-F16.gguf": projector.write(lab.folder / "p", model).read_bytes()}
    hub = lab.adopt(Hub(files | {"tiny-Q4_K_M.gguf": b"no", "mmproj-F32.gguf": b"no"}, token="made-up"))
    hub.cuts_after = max(map(len, files.values())) // 3
    proxy = serving(lab, "--model", f"hf:{REPOSITORY}:q8_0", env=variables(lab, hub, "made-up"))
    assert proxy.chat(ask([projector.image(1)])).ok().json()["model"] == "m"
    assert len(files) > 2 and "downloading Q8_0/tiny-Q8_0-00002" in proxy.log

    cache = lab.folder / "hf" / "hub" / "models--maker--tiny-GGUF"
    assert (cache / "refs" / "main").read_text() == COMMIT
    blobs = {name: cache / "blobs" / hashlib.sha256(data).hexdigest() for name, data in files.items()}
    assert {name: (cache / "snapshots" / COMMIT / name).resolve() for name in files} == blobs
    assert set((cache / "blobs").iterdir()) == set(blobs.values())
    from_store = [(token, part) for is_store, _, token, part in hub.calls if is_store]
    assert any(part for _, part in from_store) and not any(token for token, _ in from_store)

    proxy.stop()
    hub.calls.clear()
    serving(lab, "--model", f"hf:{REPOSITORY}:Q8_0", env=variables(lab, hub)).chat(ask()).ok()
    assert hub.calls == []


@pytest.mark.parametrize("left", [1000, b"wrong bytes"])
def test_a_download_goes_on_from_what_an_earlier_run_left(lab, left):
    data = lab.models("attention").read_bytes()
    hub = lab.adopt(Hub({"tiny.Q4_K_M.gguf": data}))
    blobs = lab.folder / "hf" / "hub" / "models--maker--tiny-GGUF" / "blobs"
    blobs.mkdir(parents=True)
    start = data[:left] if isinstance(left, int) else left
    (blobs / f"{hashlib.sha256(data).hexdigest()}.incomplete").write_bytes(start)
    serving(lab, "--model", f"hf:{REPOSITORY}", env=variables(lab, hub)).chat(ask()).ok()
    assert next(part for is_store, *_, part in hub.calls if is_store) == f"bytes={len(start)}-{len(data) - 1}"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (f"{REPOSITORY}:Q5_K_M", "has no Q5_K_M. It has tiny-Q4_K_M"),
        ("maker/typo", "needs HF_TOKEN"),
        (f"//{REPOSITORY}@v9", "Check the name and the revision v9"),
        (f"//{REPOSITORY}/Q4_K_M.gguf", "has no Q4_K_M.gguf. It has tiny-Q4_K_M.gguf"),
        (f"//{REPOSITORY}/mtp-tiny.gguf", "is only a draft head"),
        (f"{REPOSITORY}:Q4_K_M", "wrong checksum"),
    ],
)
def test_a_model_that_cannot_be_had_says_why_and_leaves_nothing(lab, name, cause):
    hub = lab.adopt(Hub({"tiny-Q4_K_M.gguf": b"GGUF as listed", "mtp-tiny.gguf": b"GGUF"}))
    hub.tamper = bytes.upper
    assert cause in refusal(lab, f"hf:{name}", variables(lab, hub))
    assert list(lab.folder.glob("hf/hub/*/blobs/*")) == []


def test_a_name_means_what_the_hub_lists_and_not_what_happens_to_be_cached(lab):
    data = lab.models("attention").read_bytes()
    hub = lab.adopt(Hub({"tiny-UD-Q4_K_M.gguf": lab.models("hybrid").read_bytes(), "tiny-Q4_K_M.gguf": data}))
    for quant, file in (
        (":UD-Q4_K_M", "tiny-UD-Q4_K_M.gguf"),
        (":Q4_K_M", "tiny-Q4_K_M.gguf"),
        ("", "tiny-Q4_K_M.gguf"),
    ):
        assert served_file(lab, f"hf:{REPOSITORY}{quant}", variables(lab, hub)) == f"{COMMIT}/{file}"


def test_a_download_outlasts_a_stale_token_a_rate_limit_and_an_outage(lab):
    data = lab.models("attention").read_bytes()
    hub = lab.adopt(Hub({"tiny-Q4_K_M.gguf": data}))
    hub.longest_range = len(data) // 3
    hub.troubles["api"] = [(429, {"RateLimit": '"api";r=0;t=1'})]
    hub.troubles["store"] = [(403, {}), (None, {}), (502, {}), (503, {})]
    proxy = serving(lab, "--model", f"hf://{REPOSITORY}", env=variables(lab, hub, "stale"))
    proxy.chat(ask()).ok()
    assert f"{REPOSITORY}: trying again in 2 s" in proxy.log and proxy.log.count("refused the token") == 1
    assert [token for _, _, token, _ in hub.calls if token] == ["Bearer stale"] * 2


def test_a_hub_that_waiting_would_not_bring_back_is_given_up_at_once(lab):
    hub, name = lab.adopt(Hub({}, token="new")), f"hf:{REPOSITORY}"
    assert "the hub refused this one" in refusal(lab, name, variables(lab, hub, "stale"))
    hub.troubles["api"] = [(429, {"Retry-After": 86400})]
    assert "asks to try again in 86400 s" in refusal(lab, name, variables(lab, hub))
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        offline = variables(lab, hub) | {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}"}
        assert "the hub is out of reach" in refusal(lab, name, offline)


def test_a_model_that_another_tool_cached_is_served_without_waiting_for_the_hub(lab):
    hub = lab.adopt(Hub({}))
    snapshot = lab.folder / "hf" / "hub" / "models--maker--tiny-GGUF" / "snapshots" / COMMIT
    snapshot.mkdir(parents=True)
    (snapshot / "tiny.gguf").symlink_to(lab.models("attention"))
    hub.troubles["api"] = [(429, {"Retry-After": 300})]
    assert served_file(lab, f"hf:{REPOSITORY}", variables(lab, hub)) == f"{COMMIT}/tiny.gguf"
    assert len(hub.calls) == 1


def test_each_revision_is_served_from_its_own_commit_and_then_from_the_cache(lab):
    hub, other = lab.adopt(Hub({"tiny-Q4_K_M.gguf": lab.models("attention").read_bytes()})), "d1" * 20
    hub.revisions["refs/pr/3"], hub.commits[other] = other, {"tiny-Q4_K_M.gguf": lab.models("hybrid").read_bytes()}
    env, link = variables(lab, hub), f"https://huggingface.co/{REPOSITORY}/blob/refs%2Fpr%2F3/tiny-Q4_K_M.gguf"
    assert served_file(lab, link, env) == f"{other}/tiny-Q4_K_M.gguf"
    assert served_file(lab, f"hf://{REPOSITORY}", env) == f"{COMMIT}/tiny-Q4_K_M.gguf"
    hub.calls.clear()
    assert served_file(lab, link, env) == f"{other}/tiny-Q4_K_M.gguf" and hub.calls == []


def test_a_draft_head_under_a_models_name_is_passed_over(lab):
    hub = lab.adopt(Hub({"tiny-Q4_K_M.gguf": draft_head(lab), "tiny-Q8_0.gguf": lab.models("attention").read_bytes()}))
    assert served_file(lab, f"hf:{REPOSITORY}", variables(lab, hub)) == f"{COMMIT}/tiny-Q8_0.gguf"
    assert "is only a draft head" in refusal(lab, f"hf:{REPOSITORY}:Q4_K_M", variables(lab, hub))


def test_a_draft_that_a_pasted_command_asks_for_is_fetched_and_used(lab):
    model = lab.models("attention").read_bytes()
    hub = lab.adopt(Hub({"tiny-Q8_0.gguf": model, "tiny-Q2_K.gguf": lab.models("attention", seed=1).read_bytes()}))
    flags = ["-hf", f"{REPOSITORY}:Q8_0", "-hfd", f"{REPOSITORY}:Q2_K", "-c", 4096]
    proxy = serving(lab, engine_flags=flags, env=variables(lab, hub))
    (words,) = engines_of(proxy).values()
    assert words[words.index("-md") + 1].endswith("/tiny-Q2_K.gguf")
    assert proxy.chat(ask(max_tokens=30, temperature=0)).ok().json()["timings"]["draft_n"] > 0
