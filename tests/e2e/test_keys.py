"""Keys from files, hashed keys, and the log of what admins do."""

import hashlib
import json
import os

import pytest

from tests.helpers import cli
from tests.helpers.edge import ask, reload
from tests.helpers.stand_in import StandIn


def hashed(key):
    return "sha256:" + hashlib.sha256(key.encode()).hexdigest()


def bearer(key):
    return {"Authorization": f"Bearer {key}"}


def checked(folder, status, **config):
    file = folder / "config.yaml"
    file.write_text(json.dumps({"models": [{"name": "m", "workers": ["127.0.0.1:1"]}]} | config))
    return cli.run("check", file, status=status)


def test_keys_in_files_are_read_again_at_a_reload(lab):
    worker = lab.adopt(StandIn())
    (lab.folder / "ann").write_bytes(b"\xef\xbb\xbfann-1\r\n")
    (lab.folder / "admin").write_text("admin-1\n")
    proxy = lab.before([worker], admin_token="${file:admin}", tenants=[{"name": "ann", "api_key": "${file:ann}"}])
    proxy.chat(ask(), bearer("ann-1")).ok()
    for name, key in {"ann": "ann-2", "bob": hashed("bob-1"), "admin": "admin-2"}.items():
        (lab.folder / name).write_text(key)
    proxy.config["tenants"].append({"name": "bob", "api_key": f"${{file:{lab.folder}/bob}}"})
    assert "restart" not in reload(proxy)
    assert [proxy.chat(ask(), bearer(key)).status for key in ("ann-1", "ann-2", "bob-1")] == [401, 200, 200]
    assert [proxy.admin("/api/status", None, bearer(key)).status for key in ("admin-1", "admin-2")] == [401, 200]

    (lab.folder / "admin").write_text("")
    assert "it is empty" in reload(proxy)
    assert [proxy.admin("/api/status", None, headers).status for headers in ({}, bearer("admin-2"))] == [401, 200]
    assert not any(key in proxy.log for key in ("ann-2", "bob-1", "admin-2"))


def test_a_hash_lets_its_key_in_and_is_no_key_itself(lab):
    tenants = [{"name": "ann", "api_keys": [hashed("ann-1").upper().replace("SHA", "sha")]}]
    proxy = lab.before([lab.adopt(StandIn())], admin_token=hashed("sesame"), tenants=tenants)
    assert [proxy.chat(ask(), bearer(key)).status for key in ("ann-1", hashed("ann-1"))] == [200, 401]
    assert proxy.admin("/api/status", None, bearer(hashed("sesame"))).status == 401
    assert "WARMLINE_ADMIN_TOKEN" in cli.tell(proxy, "status", "--config", proxy.file, status=1)
    cli.tell(proxy, "status", "--config", proxy.file, WARMLINE_ADMIN_TOKEN="sesame")


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("${file:missing}", "No such file"),
        ("${file:}", "expected a path"),
        ("${file:.}", "not a plain file"),
        ("${file:pipe}", "not a plain file"),
        ("${file:wide}", "save it as UTF-8"),
        ("${file:huge}", "larger than 64 KiB"),
        ("${file:lines}", "printable ASCII"),
        (hashed("hunter2") + "  -", "exactly 64 hexadecimal digits"),
        (hashed(""), "hash of an empty key"),
        (hashed("first"), "the same as tenants[0].api_key"),
    ],
)
def test_a_key_that_cannot_work_is_refused_and_not_shown(tmp_path, key, cause):
    os.mkfifo(tmp_path / "pipe")
    for name, data in {"wide": "hunter2".encode("utf-16"), "huge": b"hunter2" * 9999, "lines": b"hunter2\nx"}.items():
        (tmp_path / name).write_bytes(data)
    said = checked(tmp_path, 2, tenants=[{"name": "a", "api_key": "first"}, {"name": "b", "api_key": key}])
    assert "tenants[1].api_key" in said and cause in said and "hunter2" not in said


def test_the_log_names_who_called_each_admin_action(lab):
    worker = lab.adopt(StandIn())
    admins = [{"name": "ops", "token": hashed("ops-1")}, {"name": "deploy", "token": "deploy-1"}]
    proxy = lab.before([worker], admin_token="sesame", admins=admins)
    proxy.admin("/api/status", None, bearer("ops-1")).ok()
    assert proxy.admin(f"/api/workers/{worker.name}/drain", {}, bearer("ops-1")).status == 202
    proxy.admin("/api/cache/purge", {"tenant": "a\nb"}, bearer("deploy-1") | {"X-Forwarded-For": "10.1.2.3"}).ok()
    added = {"url": "http://me:hunter2@127.0.0.1:1", "api_key": "hunter2"}
    assert proxy.admin("/api/workers", added, bearer("sesame")).status == 400
    assert proxy.admin("/api/reload", {}, bearer("wrong")).status == 401
    refused = 'admin_token at 127.0.0.1 called "POST /api/workers" url="127.0.0.1:1"'
    assert [line.partition("admin: ")[2] for line in proxy.log.splitlines() if "admin: " in line] == [
        f'ops at 127.0.0.1 called "POST /api/workers/{worker.name}/drain"',
        'deploy at 127.0.0.1 (forwarded for "10.1.2.3") called "POST /api/cache/purge" tenant="a\\nb"',
        refused,
        f"{refused}, which failed with invalid_request",
    ]
    proxy.config["admins"].pop()
    reload(proxy)
    assert proxy.admin("/api/status", None, bearer("deploy-1")).status == 401
