"""The status page, in a real browser."""

import pytest

from tests.helpers.agent import Agent
from tests.helpers.browser import CHROMIUM, Browser
from tests.helpers.stand_in import StandIn
from tests.helpers.web import unused_port

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")
MARKUP = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'


@pytest.fixture(scope="module")
def browser(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("browser"))
    yield started
    started.kill()


def page_of(proxy, host="127.0.0.1"):
    return f"http://{host}:{proxy.admin_port}/"


def test_it_follows_turns_and_slots_with_no_outside_asset(lab, browser):
    proxy, agent = lab.fleet(slots=2), Agent("watched")
    browser.open(page_of(proxy))
    browser.wait_for("document.querySelectorAll('.slot.empty').length === 2")
    assert "NaN" not in browser.run("document.body.innerHTML")
    agent.turn(proxy)
    agent.turn(proxy)
    agent.messages[3]["content"] = "edited"
    edited = agent.turn(proxy)
    browser.wait_for("document.querySelectorAll('#turns .badge').length === 3 && !!document.querySelector('.miss')")
    assert browser.texts("#turns .badge") == [edited.cache, "live", "cold"]
    assert browser.texts("#turns .id")[0] == edited.answer.headers["X-Request-Id"]
    assert browser.texts("#misses code") == browser.texts("#turns .missed") == ["message_edited"]
    hit_rate = 100 * proxy.metric("cached_tokens_total") / proxy.metric("prompt_tokens_total")
    assert browser.texts(".figure b")[0] == f"{hit_rate:.1f}%"
    for selector in ("#hit-rate rect.live", "#first-token circle.cold", ".slot.warm"):
        browser.wait_for(f"document.querySelector('{selector}')?.getBoundingClientRect().height > 0")
    browser.run("document.getElementById('only-trouble').click()")
    assert browser.texts("#turns .badge") == [edited.cache]

    assert all(sent["request"]["url"].startswith(page_of(proxy)) for sent in browser.seen("Network.requestWillBeSent"))
    complaints = [logged for logged in browser.seen("Log.entryAdded") if logged["entry"]["level"] != "verbose"]
    assert browser.seen("Runtime.exceptionThrown") + complaints == []
    proxy.stop()
    browser.wait_for("document.getElementById('state').textContent === 'not answering'")


def test_it_tells_why_a_model_or_a_worker_is_down_or_lacks_something(lab, browser):
    broken = {"name": "broken", "launch": {"command": ["sh", "-c", "echo bad flag {port}; exit 1"]}}
    plain = {"name": "plain", "workers": [lab.engine(exposes_text=False).url]}
    proxy = lab.proxy({"models": [broken, plain, {"name": "gone", "workers": [f"127.0.0.1:{unused_port()}"]}]}, False)
    browser.open(page_of(proxy))
    browser.wait_for("!!document.querySelector('#models .badge.failed') && !!document.querySelector('.note.quiet')")
    assert browser.texts("#models .badge")[1:] == ["loaded", "down"]
    notes = " ".join(browser.texts(".note"))
    assert all(cause in notes for cause in ("bad flag", "LLAMA_SERVER_SLOTS_DEBUG", "connect"))


def test_hostile_names_stay_text(lab, browser):
    proxy = lab.before([lab.adopt(StandIn())], {"name": MARKUP})
    proxy.chat({"model": MARKUP, "messages": [{"role": "user", "content": MARKUP}]}).ok()
    browser.open(page_of(proxy))
    browser.wait_for("!!document.querySelector('#turns .badge')")
    assert MARKUP in browser.texts("#turns td")
    assert any(MARKUP in text for text in browser.texts(".worker"))
    assert browser.run("[document.querySelectorAll('main img, main script').length, 'hacked' in window]") == [0, False]
    # Should a later change write markup after all, the page's policy stops it.
    assert browser.run("try { document.body.innerHTML = '<b>'; } catch (error) { error.name }") == "TypeError"


def test_it_asks_for_the_token_and_keeps_it_over_a_reload(lab, browser):
    proxy = lab.before([lab.adopt(StandIn())], admin_token="open sesame")
    enter = "document.getElementById('token').value = '{}'; document.querySelector('button').click()".format
    browser.open(page_of(proxy))
    browser.wait_for("!document.getElementById('sign-in').hidden")
    browser.run(enter("guess"))
    browser.wait_for("document.getElementById('refusal').textContent.includes('wrong')")
    assert browser.texts(".worker") == []
    browser.run(enter("open sesame"))
    browser.wait_for("!!document.querySelector('.worker .up') && document.getElementById('sign-in').hidden")
    browser.open(page_of(proxy) + "?again")
    browser.wait_for("!!document.querySelector('.worker .up')")


def test_another_site_can_neither_drive_nor_read_it(lab, browser):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker])
    drain = f"api/workers/{worker.name}/drain"
    as_json = "{method: 'POST', headers: {'Content-Type': 'application/json'}}"

    def fetch(url, options="{}"):
        return browser.run(f"fetch('{url}', {options}).then((answer) => answer.status, () => 'blocked')")

    browser.open(f"{worker.url}/v1/models")
    for options in (as_json, "{method: 'POST', mode: 'no-cors'}"):
        assert fetch(page_of(proxy) + drain, options) == "blocked"
    assert fetch(page_of(proxy) + "api/status") == "blocked"

    browser.open(page_of(proxy, "rebound.test"))
    assert (fetch("api/status"), fetch(drain, as_json)) == (403, 403)
    assert proxy.admin(f"/api/workers/{worker.name}").json()["state"] == "up"

    browser.open(page_of(proxy))
    assert fetch(drain, as_json) == 202


def test_an_excerpt_is_shown_as_text(lab, browser):
    proxy, agent = lab.fleet(excerpts={"enabled": True}), Agent("edited", 20)
    agent.turn(proxy)
    agent.messages[1]["content"] += MARKUP
    agent.turn(proxy)
    browser.open(page_of(proxy))
    browser.wait_for("!!document.querySelector('.excerpt')")
    assert browser.texts(".excerpt .later mark") == [MARKUP]
    assert browser.run("window.hacked ?? document.querySelectorAll('#turns img, #turns script').length") == 0
