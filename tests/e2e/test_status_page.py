"""The status page, in a real browser."""

import json
import threading

import pytest

from tests.helpers import web
from tests.helpers.agent import Agent, filler
from tests.helpers.browser import CHROMIUM, Browser
from tests.helpers.launching import launched, launching, loaded
from tests.helpers.recorded_engines import Recorded
from tests.helpers.stand_in import StandIn, chunk
from tests.helpers.web import unused_port

pytestmark = pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")
MARKUP = '<img src=x onerror="window.hacked=1"><script>window.hacked=1</script>'
HELLO = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}


@pytest.fixture(scope="module")
def chromium(tmp_path_factory):
    started = Browser(tmp_path_factory.mktemp("browser"))
    yield started
    started.kill()


@pytest.fixture
def browser(chromium, lab):
    """It leaves the page before the `lab` stops, so no reply is held open. No script may have failed."""
    chromium.emulate(1280, 900)
    yield chromium
    chromium.run("sessionStorage.clear()")
    failures = chromium.seen("Runtime.exceptionThrown")
    chromium.open("about:blank")
    assert failures == []


def page_of(proxy, host="127.0.0.1"):
    return f"http://{host}:{proxy.admin_port}/"


def button(label):
    return f'button[aria-label="{label}"]'


def focused(browser):
    return browser.run("document.activeElement.id || document.activeElement.ariaLabel")


def value_of(browser, field):
    return browser.run(f"document.getElementById('{field}').value")


def say(browser, text):
    browser.click("#chat-text")
    browser.type(text)
    browser.press("Enter")


def drawn(browser, module, function, data, selector):
    """The texts that a part of the page draws for `data`, which the server cannot be made to report."""
    texts = f"[...document.querySelectorAll('{selector}')].map((node) => node.textContent)"
    return browser.run(f"import('./{module}.js').then((part) => (part.{function}({json.dumps(data)}), {texts}))")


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
    assert complaints == []
    proxy.stop()
    browser.wait_for("document.getElementById('state').textContent === 'not answering'")
    browser.click("#workers button")
    browser.wait_for_text("#notice", "Could not drain")


def test_it_tells_why_a_model_or_a_worker_is_down_or_lacks_something(lab, browser):
    broken = {"name": "broken", "launch": {"command": ["sh", "-c", "echo bad flag {port}; exit 1"]}}
    plain = {"name": "plain", "workers": [lab.engine(exposes_text=False).url]}
    proxy = lab.proxy({"models": [broken, plain, {"name": "gone", "workers": [f"127.0.0.1:{unused_port()}"]}]}, False)
    browser.open(page_of(proxy))
    browser.wait_for("!!document.querySelector('#models .badge.failed') && !!document.querySelector('.note.quiet')")
    assert browser.texts("#models .badge")[1:] == ["loaded", "down"]
    notes = " ".join(browser.texts(".note"))
    assert all(cause in notes for cause in ("bad flag", "LLAMA_SERVER_SLOTS_DEBUG", "connect"))


def test_it_shows_the_load_that_vllm_reports(lab, browser):
    engine = lab.adopt(Recorded("vllm"))
    for name, value in {"num_requests_running": 7, "num_requests_waiting": 3, "kv_cache_usage_perc": 0.42}.items():
        gauge = f'vllm:{name}{{engine="0",model_name="m"}} '
        engine.pages["/metrics"] = engine.pages["/metrics"].replace(f"{gauge}0.0".encode(), f"{gauge}{value}".encode())
    browser.open(page_of(lab.before([engine])))
    shown = "document.querySelector('#workers .rank')?.textContent"
    web.until(lambda: browser.run(shown) == "KV in use42%7 running · 3 waiting", "the engine's load")


def test_hostile_names_stay_text(lab, browser):
    proxy = lab.before([lab.adopt(StandIn())], {"name": MARKUP})
    proxy.chat({"model": MARKUP, "messages": [{"role": "user", "content": MARKUP}]}).ok()
    browser.open(page_of(proxy))
    browser.wait_for("!!document.querySelector('#turns .badge')")
    assert MARKUP in browser.texts("#turns td")
    assert browser.texts("#chat-model option") == browser.texts("#models b") == [MARKUP]
    assert any(MARKUP in text for text in browser.texts(".worker"))
    assert browser.run("[document.querySelectorAll('main img, main script').length, 'hacked' in window]") == [0, False]
    # Should a later change write markup after all, the page's policy stops it.
    assert browser.run("try { document.body.innerHTML = '<b>'; } catch (error) { error.name }") == "TypeError"


def test_it_asks_for_the_token_and_keeps_it_over_a_reload(lab, browser):
    proxy = lab.before([lab.adopt(StandIn())], admin_token="open sesame")

    def enter(token):
        browser.type(token)
        browser.press("Enter")

    browser.open(page_of(proxy))
    browser.wait_for("!document.getElementById('sign-in').hidden")
    enter("guess")
    browser.wait_for("document.getElementById('refusal').textContent.includes('wrong')")
    assert browser.texts(".worker") == []
    enter("open sesame")
    browser.wait_for("!!document.querySelector('.worker .up') && document.getElementById('sign-in').hidden")
    browser.open(page_of(proxy) + "?again")
    browser.click("#workers button")
    browser.wait_for_text(".worker .badge", "drained")
    browser.click("#sign-out")
    browser.wait_for("document.getElementById('sign-in')?.hidden === false")
    assert browser.texts(".worker") == [] and "sesame" not in browser.run("JSON.stringify(sessionStorage)")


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
        assert fetch(page_of(proxy) + "api/chat", f"{{...{options}, body: {json.dumps(HELLO)!r}}}") == "blocked"
    assert fetch(page_of(proxy) + "api/status") == "blocked"
    # In a frame, the other site could trick the user into pressing a button.
    browser.run(f"""new Promise((onload) =>
        document.body.append(Object.assign(document.createElement('iframe'), {{src: '{page_of(proxy)}', onload}})))""")
    (frame,) = browser.call("Page.getFrameTree")["frameTree"]["childFrames"]
    assert frame["frame"]["unreachableUrl"] == page_of(proxy)

    browser.open(page_of(proxy, "rebound.test"))
    assert (fetch("api/status"), fetch(drain, as_json)) == (403, 403)
    assert proxy.admin(f"/api/workers/{worker.name}").json()["state"] == "up" and worker.calls == []

    browser.open(page_of(proxy))
    assert fetch(drain, as_json) == 202


def test_an_excerpt_is_shown_as_text(lab, browser):
    proxy, agent = lab.fleet(excerpts={"enabled": True}), Agent("edited", 20)
    agent.turn(proxy)
    agent.messages[1]["content"] += MARKUP
    agent.turn(proxy)
    browser.open(page_of(proxy))
    browser.wait_for("!!document.querySelector('#turns .excerpt')")
    assert browser.texts("#turns .excerpt .later mark") == [MARKUP]
    assert browser.run("window.hacked ?? document.querySelectorAll('#turns img, #turns script').length") == 0


def test_it_shows_the_advice_of_doctor(lab, browser):
    proxy, agent = lab.fleet(excerpts={"enabled": True}), Agent("dated", 20, system="Today's date: 2027-01-01")
    agent.turn(proxy)
    agent.messages[0]["content"] = "Today's date: 2027-01-02"
    agent.turn(proxy)
    browser.open(page_of(proxy))
    (cause,) = proxy.admin("/api/doctor").ok().json()["causes"]
    assert cause["example"]["id"] in browser.wait_for_text("#advice .cause", "system_changed")
    assert browser.texts("#advice .cure, #advice .config") == [cause["cure"], cause["config"]]
    assert browser.texts("#advice mark") == ["1", "2"]


def test_models_are_loaded_and_unloaded_by_keyboard_and_their_log_is_followed(lab, browser):
    name = "maker/a #1?"
    proxy = launching(lab, [launched(name, lab.models("attention"))], loading={})
    browser.open(page_of(proxy))
    browser.click(button(f"Log {name}"))
    browser.wait_for_text("#log-state", "no output yet")
    browser.press("Escape")
    assert focused(browser) == f"Log {name}"
    browser.press("Tab")
    browser.press("Enter")
    browser.wait_for_text("#loaded", "1 of 1")
    assert loaded(proxy) == {name} and focused(browser) == f"Unload {name}"

    def has_whole_log():
        (log,) = proxy.admin("/api/models/maker%2Fa%20%231%3F/logs?lines=2000").ok().json()["logs"]
        return browser.texts("#log > div") == [line.rstrip() for line in log["lines"]] and len(log["lines"])

    browser.click(button(f"Log {name}"))
    browser.run("log.style.height = '60px'")  # some engines print little
    before = web.until(has_whole_log, "the log")
    proxy.chat(HELLO | {"model": name}).ok()
    web.until(lambda: has_whole_log() > before, "the turn's lines")
    assert browser.run("log.scrollTop > 0 && log.scrollHeight - log.scrollTop - log.clientHeight < 2")
    browser.run("log.scrollTop = 0")
    browser.click("#unload-all")
    browser.wait_for_text("#models .badge", "unloaded")
    web.until(has_whole_log, "the last lines")
    assert loaded(proxy) == set() and browser.run("log.scrollTop") == 0


def test_a_failed_loads_log_is_shown_as_plain_text_and_can_be_filtered(lab, browser):
    output = f"\x1b[31m{MARKUP}\x1b[0m\r\n10%\r100%\n"
    command = ["sh", "-c", 'printf %s "$0"; exit 1', output, "{port}"]
    proxy = lab.proxy({"models": [{"name": "m", "launch": {"command": command}}], "loading": {}})
    browser.open(page_of(proxy))
    browser.click(button("Load m"))
    assert "\x1b" not in browser.wait_for_text("#models .note", MARKUP)
    browser.click(button("Log m"))
    browser.wait_for_text("#log", "100%")
    assert browser.texts("#log > div")[:2] == [MARKUP, "100%"]
    browser.click("#log-filter")
    browser.type("ONERROR")
    assert set(browser.texts("#log > div:not([hidden])")) == {MARKUP}


def test_a_double_click_drains_a_worker_and_a_refusal_is_shown(lab, browser):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker])
    browser.open(page_of(proxy))
    browser.click(button(f"Drain {worker.name}"), times=2)
    assert "No worker of m takes turns" in browser.wait_for_text(".worker", "drained")
    assert [sent["request"]["method"] for sent in browser.seen("Network.requestWillBeSent")].count("POST") == 1
    assert proxy.chat(HELLO).status == 503
    say(browser, "Anyone?")
    browser.wait_for_text("#chat-error", proxy.chat(HELLO).json()["error"]["message"])
    assert value_of(browser, "chat-text") == "Anyone?" and browser.texts(".question") == []

    browser.click(button(f"Resume {worker.name}"))
    browser.wait_for_text(".worker .badge", "up")
    proxy.chat(HELLO).ok()
    browser.run("const drain = document.querySelector('#workers button'); drain.dataset.name = 'gone'; drain.click()")
    browser.wait_for_text("#notice", "Could not drain gone: there is no worker 'gone'")


def test_each_chat_reply_shows_its_cache_result_and_a_reload_loses_nothing(lab, browser):
    proxy = lab.fleet()
    browser.open(page_of(proxy))
    say(browser, filler(300, "chat"))
    browser.wait_for_text(".result", "first token")
    browser.type("half")
    browser.press("Enter", shift=True)
    browser.type("typed")
    browser.open(page_of(proxy) + "?again")
    assert value_of(browser, "chat-text") == "half\ntyped"
    browser.click("#chat-send")
    browser.wait_for_text(".reply:nth-of-type(2) .result", "first token")
    turn = proxy.admin("/api/turns").json()["turns"][0]
    assert browser.texts(".result .badge") == ["cold", "live"] and turn["saved_tokens"] > 300
    assert f"{turn['saved_tokens']} of {turn['prompt_tokens']} tokens cached" in browser.texts(".result")[1]
    assert "Pondering" in browser.texts(".reply details")[1] and "Reporting" in browser.texts(".reply > p")[1]
    browser.click("#chat-clear")
    assert browser.texts(".question, .reply") == []


def test_a_running_reply_is_listed_disturbs_no_typing_and_can_be_stopped(lab, browser):
    hung_up = threading.Event()

    def hold(call):
        call.open_stream()
        for piece in (MARKUP, "\n```html\n", "<b>"):
            call.send_event(chunk({"content": piece}))
        if call.wait_for_hang_up():
            hung_up.set()

    proxy = lab.before([lab.adopt(StandIn(hold))])
    browser.open(page_of(proxy))
    say(browser, MARKUP)
    browser.wait_for_text(".reply pre", "<b>")
    assert browser.texts(".question, .reply > p") == [MARKUP, MARKUP] and not browser.run("'hacked' in window")
    browser.type("and then")
    row = browser.wait_for_text("#running .turn", "decoding")
    assert "browser · 127.0.0.1" in row
    web.until(lambda: browser.texts("#running .turn") != [row], "a refresh")
    assert (focused(browser), value_of(browser, "chat-text")) == ("chat-text", "and then")

    assert browser.texts("#chat-send") == ["Stop"]
    browser.click("#chat-send")
    assert hung_up.wait(60)
    browser.wait_for_text("#turns tr", "cancelled")
    browser.wait_for_text("#running", "No turn is running")
    assert "stopped" in browser.texts(".result")[0] and browser.texts(".reply > p") == [MARKUP]


def test_the_chat_takes_a_tenants_key_beside_the_admin_token_and_sends_its_options(lab, browser):
    worker = lab.adopt(StandIn())
    proxy = lab.before([worker], admin_token="sesame", tenants=[{"name": "team", "api_key": "right"}])
    browser.open(page_of(proxy))
    browser.click("#token")
    browser.type("sesame")
    browser.press("Enter")
    browser.click("#chat-options")
    for field, text in {"system": "Be brief.", "temperature": "0", "max-tokens": "9", "key": "wrong"}.items():
        browser.click(f"#chat-{field}")
        browser.type(text)
    say(browser, "Hello")
    browser.wait_for_text("#chat-error", "That key is wrong")
    assert focused(browser) == "chat-key"
    browser.type("right")
    browser.press("Enter")
    browser.wait_for_text(".reply", "Fine.")
    browser.wait_for_text("#turns tr", "browser · team")
    (call,) = worker.calls
    assert [message["content"] for message in call.body["messages"]] == ["Be brief.", "Hello"]
    assert (call.body["temperature"], call.body["max_tokens"]) == (0, 9)


def test_a_reply_that_breaks_off_keeps_its_text_and_tells_why(lab, browser):
    def die(call):
        call.open_stream()
        call.send_event(chunk({"content": "So far"}))
        call.hang_up()

    browser.open(page_of(lab.before([lab.adopt(StandIn(die))], limits={"retries": 0})))
    say(browser, "Hello")
    browser.wait_for_text(".result", "broken off")
    assert browser.texts(".reply > p") == ["So far"] and "worker" in browser.texts("#chat-error")[0]


def test_it_draws_a_prefills_progress_and_marks_a_spill(lab, browser):
    browser.open(page_of(lab.before([lab.adopt(StandIn())])))
    turn = {"id": "1", "model": "m", "agent": "claude-cli/2.1", "client": "::1", "phase": "prefill", "elapsed_ms": 9}
    turn |= {"prompt_tokens": 8000, "cached_tokens": 1000, "prefilled_tokens": 3000, "tokens_per_second": 1500.4}
    selector = '.turn .heading .quiet, .turn:has([aria-valuenow="50"]) .progress'
    assert drawn(browser, "turns", "showRunning", [turn], selector) == [
        "claude-cli · ::1",
        "4,000 of 8,000 tokens · 1,000 cached · 1,500 tokens/s",
    ]
    fits = {"name": "fits", "aliases": [], "state": "loaded", "launched": True, "spilled_bytes": 0}
    big = fits | {"name": "big", "spilled_bytes": 3 << 29, "slots": 2, "devices": ["CUDA0", "CUDA1"], "group": "g"}
    assert drawn(browser, "fleet", "showFleet", {"models": [fits, big], "workers": []}, ".badge.spilled, .facts") == [
        "",
        "1.5 GiB spilled to the CPU",
        "2 slots · on CUDA0, CUDA1 · group g",
    ]


def test_on_a_phone_nothing_sticks_out_and_many_models_can_be_filtered(lab, browser):
    worker = lab.adopt(StandIn())
    names = [f"{number}{'long' * 30}" for number in range(6)]
    proxy = lab.proxy({"models": [{"name": name, "workers": [worker.url]} for name in names]})
    browser.emulate(320, 640, phone=True)
    browser.open(page_of(proxy))
    say(browser, "x" * 200)
    assert value_of(browser, "chat-text").endswith("x\n"), "a phone has no other way to start a line"
    browser.click("#chat-send")
    browser.wait_for_text(".result", "first token")
    assert browser.run("document.documentElement.scrollWidth") == 320
    browser.click("#model-filter")
    browser.type("4LONG")
    assert browser.texts("#models b") == [names[4]]
