"""Conversations that outlive their machine in the remote tier, on real engines and a real S3 server."""

import hashlib
import hmac
import re
import shutil
from pathlib import Path

import pytest

from tests.helpers import cli, web
from tests.helpers.agent import Agent, filler, is_same_state, signature
from tests.helpers.cluster import start_fronts, start_host, through
from tests.helpers.edge import ask, key, tenant
from tests.helpers.lab import WARMLINE
from tests.helpers.launching import engines_of, launched, launching
from tests.helpers.remote import KEYS, S3, SECRET, Relay
from tests.stress.remote import Survivor


@pytest.fixture(scope="module")
def s3(tmp_path_factory):
    server = S3(tmp_path_factory.mktemp("s3"))
    try:
        yield server.start()
    finally:
        server.kill()


@pytest.fixture
def bucket(s3, tmp_path, monkeypatch):
    """A prefix of the test's own."""
    for name, value in s3.env.items():
        monkeypatch.setenv(name, value)
    return f"s3://cache/{tmp_path.name}"


@pytest.fixture
def folder(lab):
    (lab.folder / "remote").mkdir()
    return lab.folder / "remote"


def machine(lab, remote, kind="hybrid", snapshots=None, slots=1, **config):
    """A host with an empty disk, that clients can talk to."""
    disk = lab.folder / f"disk-{len(lab.services)}"
    disk.mkdir()
    remote = f"file://{remote}" if isinstance(remote, Path) else remote
    snapshots = {"dir": disk, "remote": remote, "save_idle": "100ms"} | (snapshots or {})
    engine = lab.engine(kind, context=8192, snapshots=disk, slots=slots)
    return start_host(lab, engine, **{"tenants": [], "cluster": SECRET, "snapshots": snapshots} | config)


def uploaded(host, action):
    """Returns once the host has sent what `action` made it send."""
    before = host.metric("remote_operations_total", operation="put", outcome="ok")
    result = action()
    host.wait_for(lambda: host.metric("remote_operations_total", operation="put", outcome="ok") > before + 1, "uploads")
    host.wait_for(lambda: host.metric("remote_backlog") == 0, "an empty backlog")
    return result


def talk(host, agent, turns=1, **options):
    for _ in range(turns):
        uploaded(host, lambda: agent.turn(host, **options))


def resume(proxy, agent, engine, **options):
    """The next turn is right, and has nothing old to prefill."""
    expected, turn = agent.sampled_state(engine), agent.turn(proxy, **options)
    assert is_same_state(turn.state, expected) and turn.is_warm, (turn.cache, turn.prefilled)
    return turn


def go_on_cold(host, agent, engine, has_text, **options):
    expected = agent.sampled_state(engine) if has_text else agent.plain_state(engine)
    turn = agent.turn(host, **options)
    assert is_same_state(turn.state, expected) and turn.cached == 0


def files(folder, kind="*"):
    return [file for file in folder.glob(f"**/{kind}/**/*") if file.is_file() and file.name != "swept"]


@pytest.mark.parametrize("kind", ["hybrid", "attention", "sliding"])
def test_a_new_machine_resumes_from_s3(lab, reference, bucket, kind):
    lost, agents = machine(lab, bucket, kind), [Agent(f"agent {number}", 2000) for number in range(2)]
    for agent in agents * 2:
        talk(lost, agent)
    lost.kill()
    new = machine(lab, bucket, kind)
    turns = [resume(new, agent, reference(kind)) for agent in agents]
    assert new.metric("remote_resumes_total", outcome="snapshot") == 2
    assert new.report(turns[0].answer)["moved_from"] == "the remote tier"


def test_a_conversation_that_comes_back_moves_only_its_new_chunks_either_way(lab, reference, folder):
    first, second = (machine(lab, folder, "attention") for _ in range(2))
    agent = Agent("traveller", 4000)
    talk(first, agent)
    whole = first.metric("remote_transferred_bytes_total", operation="put")
    agent.messages[-1]["content"] = filler(1000, "long")
    uploaded(second, lambda: resume(second, agent, reference("attention")))
    assert second.metric("remote_transferred_bytes_total", operation="put") < whole / 2
    first.restart()
    uploaded(first, lambda: resume(first, agent, reference("attention")))
    assert whole / 8 < first.metric("remote_transferred_bytes_total", operation="get") < whole / 2
    assert first.metric("remote_transferred_bytes_total", operation="put") < whole / 4
    assert len(files(folder, "c")) == 1


def test_a_host_that_is_told_to_stop_sends_what_it_had_not_saved(lab, reference, folder):
    leaving, agent = machine(lab, folder, snapshots={"save_idle": "1h"}), Agent("spot", 2000)
    for _ in range(3):
        agent.turn(leaving)
    leaving.stop()
    resume(machine(lab, folder), agent, reference("hybrid"))


def test_a_host_that_has_lost_only_its_snapshots_gets_them_back(lab, reference, folder):
    host, agent = machine(lab, folder), Agent("forgotten", 2000)
    talk(host, agent)
    host.stop()
    for pack in host.config["snapshots"]["dir"].glob("*.pack"):
        pack.unlink()
    host.engines[0].kill()
    host.engines[0].start()
    resume(host.start(), agent, reference("hybrid"))


def test_an_edit_of_the_last_request_reaches_the_model_and_keeps_the_rest(lab, reference, folder):
    lost, agent = machine(lab, folder, "attention"), Agent("editor", 2000, replay=None)
    talk(lost, agent, 2)
    lost.kill()
    del agent.messages[-2:]
    agent.messages[-1]["content"] = filler(100, "edited")
    # The tier has the sampled text only as a whole, up to the reply that the edit has dropped.
    expected, turn = agent.plain_state(reference("attention")), agent.turn(machine(lab, folder, "attention"))
    assert is_same_state(turn.state, expected) and turn.cached > 2000


def test_another_engine_gets_the_sampled_text_and_no_snapshot(lab, reference, folder):
    lost, agent = machine(lab, folder, "attention"), Agent("upgraded", 2000)
    talk(lost, agent, 2)
    new = machine(lab, folder, "hybrid")
    go_on_cold(new, agent, reference("hybrid"), has_text=True)
    assert new.metric("remote_resumes_total", outcome="transcript") == 1


def test_tenants_and_other_secrets_get_nothing_and_nothing_can_be_read(lab, reference, folder):
    tenants = [tenant("alice"), tenant("bob")]
    lost, agent = machine(lab, folder, tenants=tenants), Agent("private", 2000)
    talk(lost, agent, headers=key("alice"))
    for file in files(folder):
        assert re.fullmatch(r"warmline-[0-9a-f/p]+", str(file.relative_to(folder)))
        assert not any(text.encode() in file.read_bytes() for text in ("alice", agent.messages[1]["content"][:16]))
    stranger = machine(lab, folder, tenants=tenants, cluster={"secret": "the secret of another cluster"})
    for host, name in ((machine(lab, folder, tenants=tenants), "bob"), (stranger, "alice")):
        go_on_cold(host, agent, reference("hybrid"), has_text=False, headers=key(name))
        del agent.messages[-2:]


@pytest.mark.parametrize("kind", ["p", "c"])
def test_damage_costs_only_the_cache_and_is_mended(lab, reference, folder, kind):
    lost, agent = machine(lab, folder), Agent("damaged", 2000)
    talk(lost, agent)
    lost.kill()
    victim = max(files(folder, kind), key=lambda file: file.stat().st_size)
    data = bytearray(victim.read_bytes())
    data[len(data) // 2] ^= 1
    victim.write_bytes(data)
    new = machine(lab, folder)
    uploaded(new, lambda: go_on_cold(new, agent, reference("hybrid"), has_text=kind == "p"))
    assert new.metric("remote_operations_total", outcome="damaged") == 1
    assert agent.turn(machine(lab, folder)).is_warm


@pytest.mark.parametrize("mode", ["hang", "busy"])
def test_a_tier_that_fails_costs_only_the_cache_and_catches_up(lab, reference, s3, bucket, monkeypatch, mode):
    lost, old = machine(lab, bucket), Agent("old", 2000)
    talk(lost, old)
    relay = lab.adopt(Relay(s3.port))
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", relay.url)
    host, fresh = machine(lab, bucket), Agent("fresh", 2000)
    talk(host, fresh)
    relay.mode = mode
    go_on_cold(host, old, reference("hybrid"), has_text=False)
    assert "the remote tier is out of use for now" in host.log
    resume(host, fresh, reference("hybrid"))
    host.wait_for(lambda: host.metric("remote_backlog") == 2, "a backlog")
    uploaded(host, lambda: setattr(relay, "mode", "pass"))
    resume(lost, fresh, reference("hybrid"))


def test_neither_a_first_turn_nor_a_warm_one_waits_for_the_tier(lab, s3, bucket, monkeypatch):
    relay = lab.adopt(Relay(s3.port))
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", relay.url)
    host, agents = machine(lab, bucket), [Agent(f"agent {number}", 2000) for number in range(2)]
    talk(host, agents[0])
    relay.mode = "hang"
    for agent in agents * 3:
        agent.turn(host)
    # A lookup would have run out of time, and said so.
    assert "out of use" not in host.log
    host.kill()


def test_a_folder_that_is_missing_is_named_and_turns_go_on(lab, reference, folder):
    host, agent = machine(lab, folder), Agent("stuck", 2000)
    talk(host, agent)
    shutil.rmtree(folder)
    resume(host, agent, reference("hybrid"))
    host.wait_for(lambda: f"there is no folder {folder}" in host.log, "a warning")
    assert "the remote tier is not" in cli.tell(host, "cache", "purge", "--all", status=1)
    assert not folder.exists()


def test_a_purge_reaches_every_page_of_s3_and_spares_other_tenants(lab, reference, s3, bucket):
    host = machine(lab, bucket, tenants=[tenant("alice"), tenant("bob")])
    prefix, agents = bucket.removeprefix("s3://cache/"), {name: Agent(name, 2000) for name in ("bob", "alice")}
    talk(host, agents["bob"], headers=key("bob"))
    kept = s3.objects(prefix)
    talk(host, agents["alice"], headers=key("alice"))
    pack = next(name for name in s3.objects(prefix).keys() - kept if "/p/" in name)
    assert s3.curl(f"cache/{pack}[1-1010]", "--parallel", "-T", host.file).returncode == 0
    assert cli.ask(host, "cache", "purge", "--tenant", "alice")["remote_conversations"] == 1
    assert s3.objects(prefix).keys() == kept.keys()
    new = machine(lab, bucket, tenants=host.config["tenants"])
    go_on_cold(new, agents["alice"], reference("hybrid"), has_text=False, headers=key("alice"))
    resume(new, agents["bob"], reference("hybrid"), headers=key("bob"))


def test_a_turn_that_ends_during_a_purge_does_not_stay_in_the_tier(lab, folder):
    host = machine(lab, folder, slots=2)
    talk(host, Agent("before", 2000))
    endless = ask("Count", max_tokens=7000, logit_bias={"97": 100}, stream=True)
    busy = web.begin(host.port, "/v1/chat/completions", endless).getresponse()
    purge = web.begin(host.admin_port, "/api/cache/purge", {"all": True})
    host.wait_for(lambda: not files(folder, "c"), "the first erasure")
    host.chat(Agent("meanwhile", 100).body()).ok()  # an agent's own turn would wait for the busy slot
    host.wait_for(lambda: any(not file.suffix for file in files(folder, "c")), "more than a draft of its upload")
    busy.close()
    assert web.finish(purge).ok().json()["remote_conversations"] == 2 and not files(folder, "c")


def test_a_host_that_is_told_to_stop_tries_a_tier_that_it_had_marked_down(lab, reference, s3, bucket, monkeypatch):
    other, agent = machine(lab, bucket), Survivor("late")
    talk(other, agent)
    relay = lab.adopt(Relay(s3.port))
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", relay.url)
    relay.mode = "busy"
    leaving = machine(lab, bucket)
    agent.turn(leaving)
    assert "out of use" in leaving.log
    relay.mode = "pass"
    leaving.stop()
    assert "lacks the latest state" not in leaving.log
    # Without the tier, that host served the first reply as the client sent it.
    expected, turn = agent.state_without(reference("hybrid"), {1}), agent.turn(machine(lab, bucket))
    assert turn.is_warm and is_same_state(turn.state, expected)


def test_what_has_expired_leaves_s3(lab, s3, bucket):
    host, prefix = machine(lab, bucket, snapshots={"ttl": "4s"}), bucket.removeprefix("s3://cache/")
    talk(host, Agent("brief", 2000))
    host.wait_for(lambda: [name.rpartition("/")[2] for name in s3.objects(prefix)] == ["swept"], "the expiry")


def test_a_front_has_a_lost_hosts_conversations_fetched_before_their_turns(lab, reference, folder):
    hosts = [machine(lab, folder, tenants=[tenant("front", front=True)]) for _ in range(2)]
    front, agent = start_fronts(lab, hosts, tenants=[tenant("alice")])[0], Agent("fronted", 2000)
    cli.tell(front, "workers", "drain", hosts[1].url)
    for _ in range(2):
        uploaded(hosts[0], lambda: agent.turn(through(front, hosts), headers=key("alice")))
    cli.tell(front, "workers", "resume", hosts[1].url)
    hosts[0].kill()
    front.wait_for(lambda: front.metric("moves_total", outcome="snapshot") == 1, "the recovery")
    resume(through(front, hosts), agent, reference("hybrid"), headers=key("alice"))
    assert hosts[1].metric("remote_resumes_total") == 1


def test_a_turn_joins_the_fetch_that_its_front_has_begun(lab, reference, s3, bucket, monkeypatch):
    relay, tenants = lab.adopt(Relay(s3.port)), [tenant("front", front=True)]
    lost = machine(lab, bucket, tenants=tenants)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", relay.url)
    new = machine(lab, bucket, tenants=tenants)
    front, agent = start_fronts(lab, [lost, new])[0], Agent("eager", 4000)
    cli.tell(front, "workers", "drain", new.url)
    uploaded(lost, lambda: agent.turn(through(front, [lost])))
    cli.tell(front, "workers", "resume", new.url)
    expected = agent.sampled_state(reference("hybrid"))
    relay.hold(b"/p/")
    lost.kill()
    new.wait_for(lambda: b"/p/" in relay.heard, "the fetch")
    turn = web.begin(front.port, "/v1/chat/completions", agent.body(logprobs=True, top_logprobs=2))
    new.wait_for(lambda: new.admin("/api/status").json()["open_requests"] == 1, "the turn")
    relay.hold(None)
    answer = web.finish(turn).ok().json()
    assert is_same_state(signature(answer["choices"][0]["logprobs"]["content"]), expected)
    assert answer["usage"]["prompt_tokens_details"]["cached_tokens"] > 4000
    assert new.metric("remote_resumes_total") == 1


def test_the_keys_sign_requests_and_reach_no_engine_or_log(lab, s3, bucket, monkeypatch):
    relay, token = lab.adopt(Relay(s3.port)), "made/up+session=token" * 20
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", relay.url)
    monkeypatch.setenv("AWS_SESSION_TOKEN", token)
    host = launching(lab, [launched("m", lab.models("attention"))], snapshots={"remote": bucket}, cluster=SECRET)
    host.wait_for(lambda: "S3 answered a GET with 40" in host.log, "the refusal of a token that the server never gave")
    (engine,) = engines_of(host)
    for secret in (token, *KEYS.values()):
        assert secret not in host.log and secret not in Path(f"/proc/{engine}/environ").read_text()

    start, *lines = relay.heard.decode().partition("\r\n\r\n")[0].split("\r\n")
    headers = {name.lower(): value for name, value in (line.split(": ", 1) for line in lines)}
    scope, names, given = re.search(
        r"=\w+/(\S+), SignedHeaders=(\S+), Signature=(\w+)", headers["authorization"]
    ).groups()
    assert headers["x-amz-security-token"] == token and "x-amz-security-token" in names and "/eu-west-1/s3/" in scope
    signed = "".join(f"{name}:{headers[name]}\n" for name in names.split(";"))
    request = "\n".join([*start.split()[:2], "", signed, names, "UNSIGNED-PAYLOAD"])
    text = "\n".join(["AWS4-HMAC-SHA256", headers["x-amz-date"], scope, hashlib.sha256(request.encode()).hexdigest()])
    digest = f"AWS4{KEYS['AWS_SECRET_ACCESS_KEY']}".encode()
    for part in (*scope.split("/"), text):
        digest = hmac.digest(digest, part.encode(), "sha256")
    assert given == digest.hex()


def test_an_endpoint_is_trusted_by_aws_ca_bundle(lab, s3, bucket, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", f"https://127.0.0.1:{s3.tls_port}")
    host = machine(lab, bucket)
    host.wait_for(lambda: "certificate" in host.log, "a warning")
    monkeypatch.setenv("AWS_CA_BUNDLE", str(s3.certificate))
    host.restart()
    talk(host, Agent("careful", 2000))
    assert any("/p/" in name for name in s3.objects(bucket.removeprefix("s3://cache/")))


def test_a_wrong_key_or_bucket_is_named_and_a_missing_key_stops_the_start(lab, bucket, monkeypatch):
    host = machine(lab, "s3://other/prefix")
    host.wait_for(lambda: "NoSuchBucket" in host.log, "a warning")
    host.config["snapshots"]["remote"] = bucket
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another")
    host.restart()
    host.wait_for(lambda: "403 SignatureDoesNotMatch" in host.log, "a warning")
    host.stop()
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    host.spawn([WARMLINE, "serve", "--config", host.file])
    assert host.process.wait(60) != 0 and "AWS_SECRET_ACCESS_KEY" in host.log
