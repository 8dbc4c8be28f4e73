"""The parts of scripts/test-handover.sh in which hosts share a remote tier on a real S3 server."""

import itertools
import json
import shutil
import subprocess
import tempfile
import threading
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor

from tests.bench.scratch import seconds_for, spread
from tests.helpers.agent import FRAMING, Agent, Turn, filler, is_same_state, signature
from tests.helpers.cluster import HOST_KEY
from tests.helpers.edge import CHAT
from tests.helpers.remote import S3, SECRET
from tests.models import heavy
from tests.stress.fabric import BRIDGE, LINK, Host, await_hosts, front_for, ip

REPLY = "<|im_start|>assistant\n"
# S3 Standard in us-east-1, in dollars.
PUT_PRICE, GET_PRICE, GB_MONTH_PRICE = 5e-6, 4e-7, 0.023


def with_tier(lab, s3, model, prefix="fleet", **options):
    snapshots = {"remote": f"s3://cache/{prefix}", "save_idle": "500ms"}
    return Host(lab, model, env=s3.env, snapshots=snapshots, cluster=SECRET, **options)


class Survivor(Agent):
    """A reply that had not reached the tier when its host died is from then on served as the client sends it."""

    def __init__(self, name):
        super().__init__(name, 3000)
        self.unsent, self.turns = set(), []

    def state_without(self, engine, unsent):
        sent = engine.request("/apply-template", self.body()).ok().json()["prompt"].split(REPLY)
        sampled = self.sampled_prompt(engine).split(REPLY)
        pairs = enumerate(zip(sampled, sent, strict=True))
        body = {"prompt": REPLY.join(pair[number in unsent] for number, pair in pairs), "cache_prompt": False}
        answer = engine.request("/completion", body | {"n_predict": 40, "n_probs": 2, "temperature": 0}).json()
        return signature(answer["completion_probabilities"])

    def speak(self, front):
        asked = Survivor(self.name)
        asked.messages = list(self.messages)
        answer = front.chat(self.body(logprobs=True, top_logprobs=2)).ok()
        self.turns.append((asked, Turn(answer, answer.json()["choices"][0]["message"], self.step, 0)))
        self.hear(self.turns[-1][1].message)

    def new_tokens(self, first):
        """What the prompts from this turn on had beyond the reply before."""
        usages = [turn.answer.json()["usage"] for _, turn in self.turns[first - 1 :]]
        return sum(later["prompt_tokens"] - earlier["total_tokens"] for earlier, later in itertools.pairwise(usages))

    def check(self, engine, victim):
        """Compares each turn with a cold engine. Returns the one that followed the loss of its host, if any."""
        moved = []
        for replies, (asked, turn) in enumerate(self.turns):
            earlier = self.turns[max(replies - 1, 0)][1]
            has_moved = victim.address in earlier.worker and turn.worker != earlier.worker
            tails = (self.unsent | set(range(replies - n + 1, replies + 1)) for n in range(3 if has_moved else 1))
            self.unsent = next((t for t in tails if is_same_state(turn.state, asked.state_without(engine, t))), None)
            assert self.unsent is not None, f"turn {replies} of {self.name} has wrong logprobs"
            assert replies == 0 or has_moved or turn.waited_for <= turn.new + FRAMING, (self.name, replies, turn.cache)
            moved += [turn] * has_moved
        return moved


def lost(lab):
    s3 = lab.adopt(S3(lab.folder, BRIDGE)).start()
    hosts = [with_tier(lab, s3, lab.models("hybrid")) for _ in range(3)]
    front, over, agents = front_for(lab, hosts), threading.Event(), [Survivor(f"agent {n}") for n in range(6)]
    await_hosts(front, 3)
    for agent in agents:
        agent.speak(front)

    def converse(agent):
        over.wait(0.25 * agents.index(agent))
        while not over.wait(1.5):
            agent.speak(front)

    def take_turns(count):
        goals = [len(agent.turns) + count for agent in agents]
        are_taken = lambda: all(len(agent.turns) >= goal for agent, goal in zip(agents, goals, strict=True))  # noqa: E731
        front.wait_for(lambda: are_taken() or any(client.done() for client in clients), "turns")

    def served_by(host):
        return [agent for agent in agents if host.address in agent.turns[-1][1].worker]

    with ThreadPoolExecutor(len(agents)) as pool:
        clients = [pool.submit(converse, agent) for agent in agents]
        try:
            take_turns(3)
            victim = max(hosts, key=lambda host: len(served_by(host)))
            orphans, survivors = served_by(victim), [host for host in hosts if host is not victim]
            prefilled, before = -sum(host.prefilled() for host in survivors), [len(agent.turns) for agent in agents]
            victim.kill()
            victim.engine.kill()
            shutil.rmtree(victim.disk)
            take_turns(4)
        finally:
            over.set()
        for client in clients:
            client.result()
    time.sleep(1)
    prefilled += sum(host.prefilled() for host in survivors)
    beyond = prefilled - sum(agent.new_tokens(count) for agent, count in zip(agents, before, strict=True))

    reference = lab.engine("hybrid", snapshots=None)
    moved = [turn for agent in agents for turn in agent.check(reference, victim)]
    lengths = [turn.cached + turn.waited_for for turn in moved]
    print(
        f"lost: {sum(len(agent.turns) for agent in agents)} right turns; {len(orphans)} conversations lost their host"
    )
    print(
        f"  their next turns had {spread(lengths, 0)} tokens, and waited for {spread([t.waited_for for t in moved], 0)}"
    )
    print(f"  the front had {front.metric('moves_total', reason='crash', outcome='snapshot'):.0f} fetched ahead")
    print(f"  since the loss, engines prefilled {prefilled} tokens, of which {beyond} were not new")
    print(f"  {sum(len(agent.unsent) for agent in agents)} replies had not reached the tier")
    # A turn adds about 250 tokens. The last two may have come too late to be saved and sent.
    tail = 2 * 250
    assert len(moved) >= len(orphans) and max(turn.waited_for - turn.new for turn in moved) <= tail + FRAMING
    assert beyond <= tail * len(orphans)


def ask(host, messages):
    """The turn's line of the request log."""
    body = json.dumps({"messages": messages, "max_tokens": 9}).encode()
    request = urllib.request.Request(host.url + CHAT, body, {"Authorization": f"Bearer {HOST_KEY}"})
    with urllib.request.urlopen(request, timeout=900) as response:
        messages += [json.load(response)["choices"][0]["message"], {"role": "user", "content": "Go on."}]
    return json.loads(host.wait_for(lambda: host.stdout.read_text().splitlines(), "its log")[-1])


def plain_download(s3, host, names):
    """Seconds for curl to copy the same objects into memory, sixteen at once."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        flags = [
            "--parallel",
            "--parallel-immediate",
            "--parallel-max",
            "16",
            "--remote-name-all",
            "--output-dir",
            folder,
        ]
        command = [*host.inside, *s3.curl_command(), *flags, *(f"{s3.url}/cache/{name}" for name in names)]
        return seconds_for(lambda: subprocess.run(command, check=True, capture_output=True))


def remote_speed(lab):
    """A conversation of 4,000 tokens, with 64 KiB of KV for each. Without flash attention, its cache is transposed."""
    s3, model = lab.adopt(S3(lab.folder, BRIDGE)).start(), heavy.write(lab.folder / "heavy.gguf", 32, 8)
    for flash in ("on", "off"):
        time_fetches(
            s3, lambda flash=flash: with_tier(lab, s3, model, flash, slots=1, flags=["--flash-attn", flash]), flash
        )


def time_fetches(s3, new_host, flash):
    """Every round has a new host with an empty disk. Its time includes finding the conversation and entering it."""
    source, messages = new_host(), [{"role": "user", "content": filler(4000, "speed")}]
    ask(source, messages)
    source.process.terminate()
    assert source.process.wait(120) == 0
    source.engine.kill()
    objects = s3.objects(flash)
    packs = [name for name in objects if "/p/" in name]
    size = sum(objects[name] for name in packs)
    requests, storage = len(objects) * PUT_PRICE, size / 1e9 * GB_MONTH_PRICE / 10
    print(f"remote_speed, with flash attention {flash}: {size / 1e6:.0f} MB in {len(objects)} objects")
    print(f"  at S3's prices, the requests to write them cost {requests / storage:.0%} of storing them for three days")
    for link in (LINK, None):
        rates, ratios = [], []
        for _ in range(3):
            host = new_host()
            for side, device in () if link else (([], host.name), (["-n", host.name], "uplink")):
                ip(*side, "qdisc", "del", "dev", device, "root", tool="tc")
            time.sleep(2)
            plain = plain_download(s3, host, packs)
            turn = ask(host, list(messages))
            assert turn.get("moved_from") == "the remote tier" and turn["reported_tokens"] > 4000, (turn, host.log)
            rates.append(size / turn["queue_ms"] / 1e3)
            ratios.append(1000 * plain / turn["queue_ms"])
            host.kill()
            host.engine.kill()
            shutil.rmtree(host.disk)
        print(f"  over {link or 'an unshaped link'}: {spread(rates, 0)} MB/s, or {spread(ratios, 2)} of a plain copy")
