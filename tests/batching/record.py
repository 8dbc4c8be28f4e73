"""Writes what real vLLM and SGLang send to tests/batching/recorded. Usage: scripts/test-batching-engines.sh record"""

import json
import re
import tempfile
from pathlib import Path

import zmq

from tests.batching.engines import Sglang, Vllm, VllmWithLmcache
from tests.helpers import web
from tests.helpers.agent import Agent, filler

FOLDER = Path(__file__).with_name("recorded")
ROUTES = {
    "vllm": ("/v1/models", "/metrics", "/kv_event_sources"),
    "sglang": ("/v1/models", "/v1/loads", "/server_info"),
}
ECHO_FLAGS = {
    "vllm": {"return_token_ids": True},
    "sglang": {"return_input_ids_in_sglext": True, "return_output_ids_in_sglext": True},
}
KEPT_METRICS = re.compile(r"(# \w+ )?vllm:(num_requests_|kv_cache_usage|cache_config)")
SALT = "pepper"


def page(engine, route):
    """Less the paths of the model, and the many entries that nothing reads."""
    text = engine.request(route).ok().text.replace(str(engine.model), "model")
    if route == "/metrics":
        return "".join(line for line in text.splitlines(keepends=True) if KEPT_METRICS.match(line))
    if route == "/server_info":
        return json.dumps({key: json.loads(text)[key] for key in ("dp_size", "page_size", "kv_events", "version")})
    return text


def batches(engine):
    with zmq.Context() as context, context.socket(zmq.DEALER) as dealer:
        dealer.rcvtimeo = 10_000
        dealer.connect(f"tcp://127.0.0.1:{engine.replay}")
        dealer.send_multipart([b"", bytes(8)])
        return [frames[-1].hex() for frames in iter(lambda: end_or(dealer.recv_multipart()), None)]


def end_or(frames):
    return None if frames[-2] == b"\xff" * 8 else frames


def record(engine):
    body = Agent("recorded", 40, tools=("read",)).body(cache_salt=SALT)
    asked = body | ECHO_FLAGS[engine.engine]
    out = {"request": body, "pages": {route: page(engine, route) for route in ROUTES[engine.engine]}}
    out["tokens"] = engine.request("/tokenize", {key: body[key] for key in ("model", "messages", "tools")}).json()[
        "tokens"
    ]
    out["whole"] = engine.chat(asked).ok().text
    out["stream"] = engine.chat(asked | {"stream": True, "stream_options": {"include_usage": True}}).ok().text
    out["stopped"] = engine.chat(body | {"stop": ["item3,"]}).ok().text
    late = engine.chat(body | {"messages": [*body["messages"], {"role": "system", "content": "Late."}]})
    long = engine.chat(body | {"max_tokens": 10**6})
    out["refusals"] = {"late_system": [late.status, late.text], "output_limit": [long.status, long.text]}
    engine.reset_cache()
    engine.chat(body | {"messages": [{"role": "user", "content": filler(9, "last")}], "max_tokens": 1}).ok()
    out["batches"] = batches(engine)
    return out


def record_lmcache():
    """What a vLLM with a connector adds, and what its LMCache answers."""
    with tempfile.TemporaryDirectory() as store:
        engine = VllmWithLmcache(store).launch().ready()
        server, root = engine.lmcache, str(engine.model)
        echoed = {"model": "m", "prompt": "Some odd words.", "echo": True, "logprobs": 1, "max_tokens": 1}
        out = {"echo": engine.request("/v1/completions", echoed).ok().text}
        out["counter"] = re.search(r"(?m)^vllm:external_prefix_cache_queries_total.*", engine.request("/metrics").text)[
            0
        ]
        status = json.loads(server.request("/status").ok().text.replace(root, "model"))
        out["status"] = {key: status[key] for key in ("chunk_size", "non_cuda_context_meta")}
        job = server.request("/cache/prefetches", {"model_name": root, "world_size": 1, "token_ids": [7] * 300})
        out["submitted"] = [job.status, job.json()]

        def completed():
            answer = server.request(f"/cache/prefetches/{job.json()['request_id']}").ok().json()
            return answer["status"] != "pending" and answer

        out["completed"] = web.until(completed, "the prefetch")
        engine.kill()
    (FOLDER / "lmcache.json").write_text(json.dumps(out, indent=1) + "\n")


def main():
    FOLDER.mkdir(exist_ok=True)
    for engine in [Vllm().launch(), Sglang().launch()]:
        (FOLDER / f"{engine.engine}.json").write_text(json.dumps(record(engine.ready()), indent=1) + "\n")
    record_lmcache()


if __name__ == "__main__":
    main()
