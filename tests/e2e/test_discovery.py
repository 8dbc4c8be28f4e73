"""Workers from a watched file and from a DNS name."""

import itertools
import json
import os
import re
import threading
from pathlib import Path

import pytest

from tests.helpers import cli, web
from tests.helpers.edge import CHAT, ask
from tests.helpers.stand_in import StandIn

NSS_WRAPPER = next(Path("/usr/lib").glob("*/libnss_wrapper.so"), None)
VERSIONS = itertools.count(1)


def publish(file, *lines):
    """Replaces the file whole. nss_wrapper notices a change only by the second."""
    draft, version = file.with_suffix(".new"), next(VERSIONS)
    draft.write_text("".join(f"{line}\n" for line in lines))
    os.utime(draft, (version, version))
    draft.replace(file)


def await_workers(proxy, *workers):
    def up():
        series = re.findall(r'^warmline_worker_up{.*worker="(.*)"} (\d)', proxy.admin("/metrics").text, re.MULTILINE)
        return dict(series) == {worker.name: "1" for worker in workers}

    proxy.wait_for(up, f"{len(workers)} workers")


def await_failure(proxy, cause):
    proxy.wait_for(lambda: cause in proxy.log, f"a failed lookup: {cause}")


def test_workers_join_drain_and_leave_as_a_file_changes(lab):
    release = threading.Event()
    slow, quick, fixed = (
        lab.adopt(w) for w in (StandIn(lambda c: release.wait(60) and c.reply()), StandIn(), StandIn())
    )
    file = lab.folder / "workers.txt"
    sources = [{"name": "m", "discovery": [{"file": file, "interval": "30ms"}]}, {"name": "n", "workers": [fixed.url]}]
    proxy = lab.proxy({"models": sources}, ready=False)
    await_failure(proxy, "No such file")
    assert proxy.admin("/readyz").status == 503

    publish(file, "# the fleet", f"{slow.url}/v1  # rack 1", "", slow.name)
    await_workers(proxy, slow, fixed)
    under_way = web.begin(proxy.port, CHAT, ask())
    proxy.wait_for(lambda: slow.calls, "the request")
    publish(file, quick.url)
    await_workers(proxy, slow, quick, fixed)
    assert {proxy.chat(ask(str(number))).ok().headers["X-Warmline-Worker"] for number in range(4)} == {quick.name}
    release.set()
    web.finish(under_way).ok()
    await_workers(proxy, quick, fixed)

    for lines, cause in (((), "it is empty"), ((slow.url, "ftp://x"), "line 2")):
        publish(file, *lines)
        await_failure(proxy, cause)
        await_workers(proxy, quick, fixed)
    assert proxy.metric("discovery_failures_total") >= 3
    publish(file, "# none")
    await_workers(proxy, fixed)
    publish(file, slow.url)
    await_workers(proxy, slow, fixed)


@pytest.mark.skipif(not NSS_WRAPPER, reason="needs nss_wrapper to stand in for DNS")
def test_every_address_of_a_name_is_a_worker_and_a_failed_lookup_keeps_them(lab, monkeypatch):
    first = lab.adopt(StandIn())
    second, third = (lab.adopt(StandIn(port=first.port, host=f"127.0.0.{number}")) for number in (2, 3))
    hosts = lab.folder / "hosts"
    publish(hosts, "127.0.0.1 gpu.test", "127.0.0.2 gpu.test", "::1 gpu.test")
    monkeypatch.setenv("LD_PRELOAD", str(NSS_WRAPPER))
    monkeypatch.setenv("NSS_WRAPPER_HOSTS", str(hosts))
    monkeypatch.setenv("NSS_WRAPPER_DISABLE_DEEPBIND", "1")
    monkeypatch.setenv("ASAN_OPTIONS", "verify_asan_link_order=0", prepend=":")
    source = {"dns": f"gpu.test:{first.port}", "interval": "30ms", "engine": "openai"}
    proxy = lab.proxy({"models": [{"name": "m", "discovery": [source]}]})
    await_workers(proxy, first, second)
    publish(hosts, "127.0.0.2 gpu.test", "127.0.0.3 gpu.test")
    await_workers(proxy, second, third)
    publish(hosts, "127.0.0.1 other.test")
    await_failure(proxy, "keeps its 2 workers")
    await_workers(proxy, second, third)
    assert proxy.chat(ask()).ok().headers["X-Warmline-Worker"] in (second.name, third.name)


@pytest.mark.parametrize(("encoding", "line_end"), [("utf-8-sig", "\r\n"), ("utf-8", "\r"), ("latin-1", "\n")])
def test_a_file_is_read_as_any_editor_saves_it_or_is_said_not_to_be_utf_8(lab, encoding, line_end):
    workers, file = [lab.adopt(StandIn()) for _ in range(2)], lab.folder / "workers.txt"
    text = line_end.join([f"{workers[0].url} # Zürich", workers[1].url, ""])
    file.write_bytes(text.encode(encoding))
    proxy = lab.proxy({"models": [{"name": "m", "discovery": [{"file": file, "interval": "30ms"}]}]})
    await_workers(proxy, *workers)
    if encoding == "latin-1":
        await_failure(proxy, "has read its workers, but it is not UTF-8")
    file.with_suffix(".new").write_bytes(text.encode("utf-16"))
    file.with_suffix(".new").replace(file)
    await_failure(proxy, "keeps its 2 workers: it is not UTF-8")


def test_traces_and_request_files_are_read_in_the_same_way(tmp_path):
    file = tmp_path / "typed.json"
    lines = [json.dumps({"timestamp": n, "input_length": 900, "output_length": 9, "hash_ids": [0, n]}) for n in (1, 2)]
    results = []
    for text in ("\n".join(lines), "\ufeff" + "\r".join(lines)):
        file.write_bytes(text.encode())
        results.append(cli.run("simulate", "--trace", file))
    assert results[0] == results[1]
    file.write_bytes("\n".join(lines).encode("utf-16"))
    assert "not UTF-8" in cli.run("simulate", "--trace", file, status=1)
    file.write_bytes(json.dumps(ask()).encode("utf-16"))
    assert "not UTF-8" in cli.run("explain", file, file, status=2)
