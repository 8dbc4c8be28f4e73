"""Takes the status page's picture: `python -m tests.e2e.screenshot docs/status.png`.

Agents hold tool loops through two real engines, which run a scripted model, and now and then edit their history.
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

SECONDS = 57  # just short of the plots' width
TENANTS = ("search", "support", "coding")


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
            answer = proxy.chat(agent.body(), {"x-api-key": tenant}).ok()
            agent.hear(answer.json()["choices"][0]["message"])
            time.sleep(rng.uniform(0.2, 0.8))  # the tool's own time


def main(picture):
    with tempfile.TemporaryDirectory() as scratch:
        lab = Lab(Path(scratch), None)
        try:
            browser = lab.adopt(Browser(lab.folder))
            browser.call(
                "Emulation.setDeviceMetricsOverride", width=1280, height=1020, deviceScaleFactor=1, mobile=False
            )
            browser.call("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": "dark"}])
            launch = {"model": scripted.write(lab.folder / "scripted.gguf", "attention"), "replicas": 2, "slots": 3}
            config = {
                "engine": {"binary": ENGINE},
                "snapshots": {"max_size": "64MiB"},
                "tenants": [{"name": name, "api_key": name} for name in TENANTS],
                "models": [{"name": "scripted", "launch": launch | {"context": 8192, "args": ["--threads", "1"]}}],
            }
            proxy = lab.proxy(config)
            browser.open(f"http://127.0.0.1:{proxy.admin_port}/")
            with ThreadPoolExecutor() as pool:
                clients = [pool.submit(converse, proxy, name, time.monotonic() + SECONDS) for name in TENANTS]
                time.sleep(SECONDS - 1)
                picture.write_bytes(browser.screenshot())
                for client in clients:
                    client.result()
        finally:
            lab.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
