"""URLs of images, sounds and videos, which no llama-server gets to fetch."""

import base64
import os
import shutil
import subprocess
import sys

import pytest

from tests.e2e.test_images import seeing
from tests.helpers.edge import ask, code
from tests.helpers.lab import ROOT
from tests.helpers.stand_in import Call, StandIn
from tests.models import projector

PUBLIC, PRIVATE = "203.0.113.7", "10.0.0.7"  # of the test's own network namespace
IMAGE = projector.image(1)


class Page(Call):
    def do_GET(self):  # noqa: N802 (http.server's name)
        self.server.worker.calls.append(self.path)
        if self.path.startswith("/to/"):
            return self.send_json(b"", 302, Location=self.path.removeprefix("/to/"))
        picture = base64.b64decode(IMAGE["image_url"]["url"].partition(",")[2])
        return self.send_json(
            picture + bytes(11 << 20 if self.path == "/huge" else 0), 404 if self.path == "/no" else 200
        )


class Site(StandIn):
    handler = Page


def linking(url):
    return {"type": "image_url", "image_url": {"url": url}}


def test_no_link_in_any_dialect_reaches_loopback(lab):
    proxy, site = lab.before([seeing(lab, "attention")]), lab.adopt(Site())
    for host in ("127.0.0.1", "localhost", "2130706433", "0x7f.1", "[::ffff:127.0.0.1]", "0.0.0.0"):
        assert code(proxy.chat(ask([linking(f"http://{host}:{site.port}/a")]))) == (400, "media_unavailable")
    for kind, member in (("input_audio", "data"), ("input_audio", "url"), ("input_video", "url"), ("video_url", "url")):
        assert code(proxy.chat(ask([{"type": kind, kind: {member: site.url}}]))) == (400, "media_unavailable")
    block = {"type": "image", "source": {"type": "url", "url": site.url}}
    item = {"role": "user", "content": [{"type": "input_image", "image_url": site.url}]}
    for path, body in (("/v1/messages", ask([block])), ("/v1/responses", {"model": "m", "input": [item]})):
        for suffix in ("", "/count_tokens" if "messages" in body else "/input_tokens"):
            refusal = proxy.request(path + suffix, body)
            assert refusal.status == 400 and "public address" in refusal.text
    assert proxy.chat(ask([linking(f"file://{lab.folder}/projector-1.gguf")])).status == 400

    history = [*ask([linking(site.url), IMAGE])["messages"], {"role": "user", "content": "Never mind the first."}]
    proxy.chat(ask(messages=history, max_tokens=1)).ok()
    assert proxy.engines[0].slots()[0]["prompt"].count("[Left out") == 1
    assert site.connections == []


def test_another_engine_gets_its_links_as_they_are(lab):
    worker, content = lab.adopt(StandIn()), [linking("https://pictures.example/a.png")]
    lab.before([worker]).chat(ask(content)).ok()
    assert worker.calls[-1].body["messages"][0]["content"] == content


def rerun_in_own_network(test):
    setup = f"ip link set lo up && ip address add {PUBLIC}/32 dev lo && ip address add {PRIVATE}/32 dev lo"
    isolated = ["unshare", "--user", "--map-root-user", "--net", "sh", "-c", f'{setup} && exec "$@"', "sh"]
    env = os.environ | {"HAS_OWN_NETWORK": "1", "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"], env=env).returncode != 0:
        pytest.skip("it needs a network namespace, from unshare and ip")
    command = [*isolated, sys.executable, "-m", "pytest", "-p", "no:cacheprovider", test]
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0 and "1 passed" in done.stdout, done.stdout + done.stderr


def test_a_public_image_is_read_but_cannot_redirect_into_a_private_network(lab, request):
    if "HAS_OWN_NETWORK" not in os.environ:
        rerun_in_own_network(request.node.nodeid)
        return
    proxy = lab.before([seeing(lab, "attention")], limits={"body": "100KiB"})
    public, private, local = (lab.adopt(Site(host=host)) for host in (PUBLIC, PRIVATE, "127.0.0.1"))

    def answer(*parts):
        return proxy.chat(ask([*parts], max_tokens=1, logprobs=True, top_logprobs=2, temperature=0))

    def likeliest(*parts):
        return answer(*parts).ok().json()["choices"][0]["logprobs"]["content"][0]["top_logprobs"][1]["logprob"]

    expected = pytest.approx(likeliest(IMAGE), abs=1e-4)
    assert likeliest(linking(f"{public.url}/a")) == expected != likeliest(projector.image(2))
    assert public.calls == ["/a"]
    assert likeliest(linking(f"{public.url}/to/{public.url}/b")) == expected
    for url in (private.url, *(f"{public.url}/to/{to}" for to in (private.url, local.url, f"file://{proxy.file}"))):
        assert code(answer(linking(url))) == (400, "media_unavailable")
    assert private.connections == local.connections == []
    for path in ("/huge", "/no"):
        assert code(answer(linking(public.url + path))) == (400, "media_unavailable")
    assert code(answer(*[linking(public.url)] * 500)) == (413, "body_too_large")
