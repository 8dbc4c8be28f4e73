"""Takes the status page's picture: `python -m tests.e2e.screenshot docs/status.png`.

Agents hold conversations through two real engines, which run a scripted model, and now and then edit their history.
The chat box holds two turns, and a long prompt is being prefilled.
"""

import itertools
import random
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.helpers.agent import Agent, filler, tool
from tests.helpers.browser import Browser
from tests.helpers.lab import ENGINE, Lab
from tests.models import scripted
from tests.models.script import CHATML_SPECIALS, THOUGHTS, Script

SECONDS = 48  # with the long prompt, just short of the plots' width
TENANTS = ("search", "support", "coding")
SCRIPT = Script(("<think>", *THOUGHTS, "</think>", "\n\nNothing ", "to report."), specials=CHATML_SPECIALS)


def converse(proxy, tenant, until):
    rng = random.Random(tenant)
    system, agents = filler(400, tenant), []
    for burst in itertools.count(TENANTS.index(tenant)):
        if not agents or burst % 3 == 0:
            agents.append(Agent(f"{tenant} {burst}", rng.randrange(500, 900), system=system, tools=["read"], step=60))
        agent = agents[-1] if burst % 3 == 0 else rng.choice(agents[-3:])
        if len(agent.messages) > 4 and burst % 7 == 2:
            agent.tools.append(tool(f"tool_{len(agent.tools)}"))
        elif len(agent.messages) > 4 and burst % 4 == 1:
            agent.messages[-3]["content"] = "(cleared)"
        for _ in range(rng.randrange(3, 6)):
            if time.monotonic() > until:
                return
            answer = proxy.chat(agent.body(model="scripted"), {"x-api-key": tenant}).ok()
            agent.hear(answer.json()["choices"][0]["message"])
            time.sleep(rng.uniform(0.2, 0.8))  # the tool's own time


def chat(browser):
    browser.click("#chat-key")
    browser.type(TENANTS[0])
    for number, question in enumerate(("What do you have to report?", "And since then?"), 1):
        browser.click("#chat-text")
        browser.type(question)
        browser.press("Enter")
        browser.wait_for_text(f".reply:nth-of-type({number}) .result", "first token")
    browser.run("document.activeElement.blur()")


def start(lab):
    def model(name, kind, **launch):
        file = scripted.write(lab.folder / f"{kind}.gguf", kind, script=SCRIPT)
        return {"name": name, "launch": {"model": file, "context": 16384, "args": ["--threads", "1"]} | launch}

    config = {
        "engine": {"binary": ENGINE},
        "loading": {"max_models": 1},
        "snapshots": {"max_size": "64MiB"},
        "tenants": [{"name": name, "api_key": name} for name in TENANTS],
        "models": [
            model("scripted", "attention", replicas=2, slots=3),
            model("scripted-hybrid", "hybrid"),
            model("scripted-sliding", "sliding"),
        ],
    }
    return lab.proxy(config)


def main(picture):
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch), None)
        try:
            browser = lab.adopt(Browser(lab.folder))
            browser.emulate(1280, 1104, scheme="dark")
            proxy = start(lab)
            browser.open(f"http://127.0.0.1:{proxy.admin_port}/")
            chat(browser)
            with ThreadPoolExecutor() as pool:
                until = time.monotonic() + SECONDS
                list(pool.map(lambda name: converse(proxy, name, until), TENANTS))
                long = Agent("long", 15000, system=filler(400, TENANTS[-1]), tools=["read"])
                headers = {"x-api-key": TENANTS[-1], "User-Agent": "test-agent"}
                turn = pool.submit(proxy.chat, long.body(model="scripted", stream=True), headers)
                browser.wait_for_text(".turn", "test-agent")
                browser.wait_for("document.querySelector('.turn .meter')?.ariaValueNow >= 25")
                picture.write_bytes(browser.screenshot())
                turn.result().ok()
        finally:
            lab.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
