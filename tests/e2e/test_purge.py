"""`warmline cache ls` and `cache purge`."""

import json
import struct
import threading
import time

from tests.e2e.test_paging import PASTE, chat, outcome, paging
from tests.helpers import cli, web
from tests.helpers.agent import Agent
from tests.helpers.stand_in import StandIn

TENANTS = [{"name": name, "api_key": f"key-{name}"} for name in ("ann", "bob")]
ANN, BOB = ({"x-api-key": tenant["api_key"]} for tenant in TENANTS)
# No four bytes of these come twice, so the index's compression leaves them whole.
SECRETS = {"ann": "Q7Z9XK3VW1JY", "bob": "M2P8RT5NH4LD"}


def stored(proxy, *filters):
    return {(held["tenant"], held["model"]): held for held in cli.ask(proxy, "cache", "ls", *filters)["cache"]}


def files_with(text, *folders):
    files = (file for folder in folders for file in folder.rglob("*") if file.is_file())
    return [file for file in files if text.encode() in file.read_bytes()]


def test_a_purged_tenant_leaves_nothing_and_the_other_stays_warm(lab):
    proxy = lab.fleet(slots=2, tenants=TENANTS, snapshots={"save_idle": 0})
    engine, agents, responses = proxy.engines[0], {}, {}
    for name, key in (("ann", ANN), ("bob", BOB)):
        question = {"model": "m", "input": SECRETS[name], "max_output_tokens": 120}
        responses[name] = proxy.request("/v1/responses", question, key).ok().json()["id"]
        agents[name] = Agent(name, 500, system=SECRETS[name] + " and so on" * 200, tools=())
        agents[name].turn(proxy, headers=key)
    proxy.restart()  # which saves every frontier, and writes the index out
    before = stored(proxy)
    assert all(before["ann", "m"][kind] > 0 for kind in ("records", "slots", "snapshots"))
    assert "ann" in cli.tell(proxy, "cache", "ls")
    assert files_with(SECRETS["ann"], proxy.data_dir)
    assert SECRETS["ann"] in json.dumps(engine.slots())

    erased = cli.ask(proxy, "cache", "purge", "--tenant", "ann")
    assert all(erased[kind] == before["ann", "m"][kind] for kind in ("records", "slots", "snapshots"))
    assert (erased["busy_slots"], erased["workers_not_cleared"]) == (0, [])
    assert stored(proxy) == {("bob", "m"): before["bob", "m"]}
    assert 0 < sum(file.stat().st_size for file in lab.snapshots.iterdir()) <= before["bob", "m"]["snapshot_bytes"]
    for name, secret in SECRETS.items():  # a token is 32 bits
        assert bool(files_with("\0\0\0".join(secret), lab.snapshots)) == (name == "bob")
    assert SECRETS["ann"] not in json.dumps(engine.slots())
    assert files_with(SECRETS["ann"], proxy.data_dir) == []
    assert files_with(SECRETS["bob"], proxy.data_dir)
    assert proxy.request(f"/v1/responses/{responses['ann']}", headers=ANN).status == 404
    proxy.request(f"/v1/responses/{responses['bob']}", headers=BOB).ok()

    proxy.restart()
    kept, lost = agents["bob"].turn(proxy, headers=BOB), agents["ann"].turn(proxy, headers=ANN)
    assert (kept.cache, kept.is_warm) == ("live", True)
    assert (lost.cache, lost.miss, lost.cached < 2) == ("cold", None, True)


def test_a_purged_tenants_views_are_gone_after_a_restart_too(lab):
    proxy = lab.before([lab.adopt(StandIn())], paging(), tenants=TENANTS)
    for key in (ANN, BOB):
        assert outcome(proxy.chat(chat(PASTE), key).ok()) == "paged"
    assert stored(proxy)["ann", "m"]["views"] == 1
    assert "1 view and 0 snapshots" in cli.tell(proxy, "cache", "purge", "--tenant", "ann")
    proxy.restart()
    assert outcome(proxy.chat(chat(PASTE, "Thanks"), BOB).ok()) == "continued"
    assert outcome(proxy.chat(chat(PASTE, "Thanks"), ANN).ok()) != "continued"


def test_the_tokens_of_an_engine_that_is_gone_are_erased_too(lab):
    proxy = lab.fleet(snapshots={"enabled": False})
    engine = proxy.engines[0]
    tokens = engine.request("/tokenize", {"content": SECRETS["ann"]}).json()["tokens"]
    packed = struct.pack(f"<{len(tokens)}i", *tokens)

    def index():
        return b"".join(file.read_bytes() for file in (proxy.data_dir / "index").iterdir())

    Agent("orphan", system=SECRETS["ann"]).turn(proxy)
    web.until(lambda: packed in index(), "the frontier to be stored")
    engine.kill()
    proxy.stop()
    proxy.start(ready=False)
    assert "was not cleared" in cli.tell(proxy, "cache", "purge", "--all")
    # Compression hides tokens from a search, but not their bulk.
    assert packed not in index()
    assert sum(file.stat().st_size for file in (proxy.data_dir / "index").glob("*.sst")) < 2000


def test_purges_by_model_and_by_age_take_only_their_part(lab):
    workers = {name: lab.adopt(StandIn()) for name in ("a/b c", "other")}
    models = [{"name": name, "workers": [worker.url]} for name, worker in workers.items()]
    proxy = lab.proxy({"models": models, "tenants": TENANTS})
    for model in workers:
        for key in (ANN, BOB):
            proxy.chat({"model": model, "messages": [{"role": "user", "content": "Hello"}]}, key).ok()
    made = time.time()
    assert "say what to erase" in cli.tell(proxy, "cache", "purge", status=2)
    assert cli.ask(proxy, "cache", "purge", "--older-than", "1h")["records"] == 0
    erased = cli.ask(proxy, "cache", "purge", "--model", "a/b c", "--tenant", "bob")
    assert erased["workers_not_cleared"] == [workers["a/b c"].name]
    assert set(stored(proxy)) == {("ann", "a/b c"), ("ann", "other"), ("bob", "other")}
    assert set(stored(proxy, "--model", "other", "--tenant", "ann")) == {("ann", "other")}

    # Times of use are stored in whole seconds.
    web.until(lambda: time.time() >= int(made) + 2, "the records to age")
    proxy.chat({"model": "other", "messages": [{"role": "user", "content": "New"}]}, BOB).ok()
    age_ms = int(1000 * (time.time() - made - 0.01))
    assert proxy.admin("/api/cache/purge", {"older_than": f"{age_ms}ms"}).ok().json()["records"] > 0
    assert set(stored(proxy)) == {("bob", "other")}


def test_a_purge_waits_for_a_turn_in_its_slot_while_the_proxy_goes_on(lab):
    proxy = lab.fleet(threads=1)
    body = Agent("busy", system=SECRETS["ann"], tools=()).body(stream=True, ignore_eos=True, max_tokens=12000)
    connection = web.begin(proxy.port, "/v1/chat/completions", body)
    response = connection.getresponse()
    answers = []
    purge = threading.Thread(target=lambda: answers.append(proxy.admin("/api/cache/purge", {"all": True})))
    purge.start()
    for _ in range(20):
        assert proxy.metric("slots", state="serving") == 1
    assert answers == []
    response.close()
    connection.close()
    purge.join()
    assert (answers[0].json()["slots"], answers[0].json()["busy_slots"]) == (1, 0)
    assert SECRETS["ann"] not in json.dumps(proxy.engines[0].slots())
    assert stored(proxy) == {}
