"""Cached chats and stored Responses each keep to a budget of their own."""

import base64
import random

from tests.helpers.edge import ask, code, key, reload, tenant
from tests.helpers.stand_in import StandIn

TENANTS = [tenant("ann"), tenant("bob")]


def store(proxy, name, text="A note.", **fields):
    return proxy.request("/v1/responses", {"model": "m", "input": text} | fields, key(name))


def test_a_flood_of_chats_stays_within_the_index_budget_and_costs_no_response(lab):
    proxy = lab.before([lab.adopt(StandIn())], index={"max_size": "8MiB"}, tenants=TENANTS)
    kept = store(proxy, "ann").ok().json()
    for number in range(40):
        proxy.chat(ask(base64.b64encode(random.Random(number).randbytes(600_000)).decode()), key("bob")).ok()

    def folder_bytes():
        try:
            return sum(file.stat().st_size for file in (proxy.data_dir / "index").iterdir())
        except FileNotFoundError:
            return float("inf")

    proxy.wait_for(lambda: folder_bytes() < 8 << 20, "the oldest chats to go")
    assert proxy.request(f"/v1/responses/{kept['id']}", headers=key("ann")).ok().json() == kept


def test_a_response_outlasts_its_models_name(lab):
    proxy = lab.before([lab.adopt(StandIn())], tenants=TENANTS)
    first = store(proxy, "ann").ok().json()["id"]
    proxy.config["models"][0]["name"] = "renamed"
    reload(proxy)
    proxy.wait_for(lambda: store(proxy, "ann", model="renamed", previous_response_id=first).status == 200, "the model")


def test_a_tenant_that_has_filled_its_share_is_told_so_and_loses_nothing(lab):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker], index={"max_responses_size": "100KB"}, tenants=TENANTS)
    kept = [store(proxy, "ann", "x" * 30_000).ok().json()["id"] for _ in range(2)]
    proxy.restart()
    proxy.wait_for(lambda: proxy.metric("stored_response_bytes") > 60_000, "the count")
    calls = len(worker.calls)
    assert code(store(proxy, "ann")) == (507, "store_full")
    assert len(worker.calls) == calls
    store(proxy, "ann", store=False, previous_response_id=kept[0]).ok()
    store(proxy, "bob").ok()
    proxy.request(f"/v1/responses/{kept[1]}", headers=key("ann"), method="DELETE").ok()
    store(proxy, "ann").ok()
