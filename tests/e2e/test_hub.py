"""Models named as hf:OWNER/REPO:QUANT, from a local stand-in for the hub."""

import hashlib

import pytest
from gguf import GGUFReader, GGUFWriter

from tests.helpers import cli
from tests.helpers.edge import ask
from tests.helpers.hub import COMMIT, REPOSITORY, Hub
from tests.helpers.lab import ENGINE
from tests.helpers.launching import engines_of, serving
from tests.models import projector


def variables(lab, hub, token=""):
    home = lab.folder / "hf"
    paths = {"HF_HOME": home, "HF_HUB_CACHE": home / "hub", "HF_TOKEN_PATH": home / "token"}
    return {"HF_ENDPOINT": hub.url, "HF_TOKEN": token, "HF_HUB_OFFLINE": ""} | {k: str(v) for k, v in paths.items()}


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
    assert next(part for is_store, *_, part in hub.calls if is_store) == f"bytes={len(start)}-"


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        (f"{REPOSITORY}:Q5_K_M", "has no Q5_K_M. It has tiny-Q4_K_M"),
        ("maker/typo", "needs HF_TOKEN"),
        (f"{REPOSITORY}:Q4_K_M", "wrong checksum"),
    ],
)
def test_a_model_that_cannot_be_had_says_why_and_leaves_nothing(lab, name, cause):
    hub = lab.adopt(Hub({"tiny-Q4_K_M.gguf": b"GGUF as listed"}))
    hub.tamper = bytes.upper
    places = ["--listen", 0, "--admin-listen", 0, "--data-dir", lab.folder / "data", "--engine", ENGINE]
    assert cause in cli.run("serve", "--model", f"hf:{name}", *places, status=1, **variables(lab, hub))
    assert list(lab.folder.glob("hf/hub/*/blobs/*")) == []


def test_a_name_means_what_the_hub_lists_and_not_what_happens_to_be_cached(lab):
    data = lab.models("attention").read_bytes()
    hub = lab.adopt(Hub({"tiny-UD-Q4_K_M.gguf": lab.models("hybrid").read_bytes(), "tiny-Q4_K_M.gguf": data}))
    for quant, file in (
        (":UD-Q4_K_M", "tiny-UD-Q4_K_M.gguf"),
        (":Q4_K_M", "tiny-Q4_K_M.gguf"),
        ("", "tiny-Q4_K_M.gguf"),
    ):
        proxy = serving(lab, "--model", f"hf:{REPOSITORY}{quant}", env=variables(lab, hub))
        assert any(word.endswith(file) for words in engines_of(proxy).values() for word in words)
        proxy.stop()
