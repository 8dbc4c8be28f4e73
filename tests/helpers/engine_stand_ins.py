"""Stand-ins for the engines that manage their own cache, written from their docs and source (see docs/engines.md).

Each has its engine's routes, usage fields, framing and refusals, and a prefix cache in which a byte is a token.
"""

import json
import os.path

from tests.helpers.stand_in import Call, StandIn, chunk

CONTEXT = 40960


def error(message, **fields):
    return {"error": {"message": message, "type": "invalid_request_error"} | fields}


def rendered(body):
    return json.dumps([body.get("cache_salt"), *body["messages"]])[:-1]


def held_of(prompt, cache):
    shared = (len(os.path.commonprefix([prompt, held])) for held in cache)  # noqa: RUF071 (text, not paths)
    return max(shared, default=0) // 16 * 16


class EngineCall(Call):
    def is_refused(self):
        engine = self.server.worker
        allowed = self.path in engine.keyless or self.headers["Authorization"] == f"Bearer {engine.key}"
        if engine.key and not allowed:
            self.send_json(error(f"bad key: {self.headers['Authorization']}"), 401)
        return engine.key and not allowed

    def do_GET(self):  # noqa: N802 (the base class names it)
        engine = self.server.worker
        engine.gets.append(self.path)
        if not self.is_refused():
            page = engine.pages.get(self.path, 404)
            self.send_json(*((b"", page) if isinstance(page, int) else (page,)))

    def do_POST(self):  # noqa: N802 (the base class names it)
        if self.path != "/tokenize":
            return super().do_POST()
        self.rfile.read(int(self.headers["Content-Length"]))
        return self.send_json(error("no such route"), 404)

    def end_headers(self):
        if self.server.worker.closes:
            self.send_header("Connection", "close")
        super().end_headers()

    def send_stream(self, events):
        """An engine that ends its streams by closing the connection has no chunked framing."""
        text = "".join(f"data: {json.dumps(event)}\n\n" for event in events) + "data: [DONE]\n\n"
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        if (engine := self.server.worker).closes or engine.closes_streams:
            self.send_header("Connection", engine.stream_connection)
            super().end_headers()
            self.close_connection = True
            self.wfile.write(f"{engine.keep_alive}{text}".encode())
        else:
            self.send_header("Transfer-Encoding", "chunked")
            self.end_headers()
            self.wfile.write(f"{len(text):x}\r\n{text}\r\n0\r\n\r\n".encode())


class Generic(StandIn):
    """A strict OpenAI-compatible server."""

    handler = EngineCall
    engine, owner, served = "openai", "acme", "acme/large"
    context_field = "context_window"
    keyless = ("/health", "/ready")
    closes = closes_streams = always_sends_usage = takes_any_name = takes_salt = counts_limit = False
    counts, keep_alive, stream_connection = True, "", "close"

    def __init__(self, key=None, **options):
        self.key, self.gets, self.cache = key, [], []
        self.message = {"role": "assistant", "content": "Fine.\n"}
        super().__init__(self.answer, **options)
        self.pages = self.routes()
        self.list_models(self.served)

    def routes(self):
        return {}

    def list_models(self, *names):
        entry = {"object": "model", "owned_by": self.owner}
        entry |= {self.context_field: CONTEXT} if self.context_field else {}
        self.pages["/v1/models"] = {"object": "list", "data": [entry | {"id": name} for name in names]}

    def knows(self, name):
        return self.takes_any_name or name in [entry["id"] for entry in self.pages["/v1/models"]["data"]]

    def cached_fields(self, cached, fresh):
        return {"prompt_tokens_details": {"cached_tokens": cached}}

    def last_events(self, usage, is_asked):
        counted = [chunk({}) | {"choices": [], "usage": usage}] if is_asked or self.always_sends_usage else []
        return [chunk({}, "stop"), *counted]

    def restarted(self, keeps_cache):
        """Another process at the address of this one, which has been killed."""
        again = type(self)(port=self.port)
        again.cache = self.cache if keeps_cache else []
        return again

    def refuse_length(self, call):
        call.send_json(error(f"This model's maximum context length is {CONTEXT} tokens.", code=400), 400)

    def answer(self, call):
        body = call.body
        if call.is_refused():
            return None
        if "/imprint/" in call.path:
            return call.send_json(error("no such route"), 404)
        prompt = rendered(body)
        if not self.knows(body["model"]):
            return call.send_json(error(f"no model {body['model']}"), 404)
        if "cache_salt" in body and not self.takes_salt:
            return call.send_json(error("unknown field cache_salt"), 400)
        if len(prompt) + self.counts_limit * (body.get("max_tokens") or 0) > CONTEXT:
            return self.refuse_length(call)
        cached = held_of(prompt, self.cache)
        self.cache.append(f"{prompt}, {json.dumps(self.message)}")
        usage = {"prompt_tokens": len(prompt), "completion_tokens": 2, "total_tokens": len(prompt) + 2}
        usage |= self.cached_fields(cached, len(prompt) - cached) if self.counts else {}
        if not body.get("stream"):
            return call.reply(usage, **self.message)
        last = self.last_events(usage, body.get("stream_options", {}).get("include_usage"))
        return call.send_stream([chunk({"role": "assistant"}), chunk(self.message), *last])


class Vllm(Generic):
    engine, owner, served = "vllm", "vllm", "Qwen/Qwen3-8B"
    context_field, takes_salt = "max_model_len", True

    def routes(self):
        return {"/health": 200, "/version": {"version": "0.35.0"}}


class Sglang(Generic):
    engine, owner, served = "sglang", "sglang", "Qwen/Qwen3-32B"
    context_field, takes_salt, takes_any_name = "max_model_len", True, True

    def routes(self):
        return {"/health": 200, "/ready": 200}

    def cached_fields(self, cached, fresh):
        return {"prompt_tokens_details": {"cached_tokens": cached} if cached else None}

    def refuse_length(self, call):
        message = f"The input (50000 tokens) is longer than the model's context length ({CONTEXT} tokens)."
        call.send_json({"object": "error", "message": message, "code": 400}, 400)


class Ds4(Generic):
    engine, owner, served = "ds4", "ds4.c", "deepseek-v4-flash"
    context_field, closes, takes_any_name = "context_length", True, True
    keep_alive = ": prefill\n\n"

    def cached_fields(self, cached, fresh):
        return {"prompt_tokens_details": {"cached_tokens": cached, "cache_write_tokens": fresh}}

    def refuse_length(self, call):
        call.send_json(error("too long", code="context_length_exceeded", n_prompt_tokens=50000, n_ctx=CONTEXT), 400)


class Lucebox(Generic):
    engine, owner, served = "lucebox", "luce", "luce"
    context_field = "context_length"
    closes = always_sends_usage = takes_any_name = True
    stream_connection = "keep-alive"  # though it closes it

    def routes(self):
        props = {"default_generation_settings": {"n_ctx": CONTEXT}, "server": {"version": "0.0.0+cpp"}}
        props |= {"daemon": {"alive": True}, "pflash": {"enabled": False, "mode": "off"}}
        return {"/health": {"status": "ok"}, "/props": props}

    def cached_fields(self, cached, fresh):
        timings = {"prefill_ms": 40.0, "cache_hit": cached > 0, "cached_prefix_tokens": cached}
        return {"timings": timings | {"prefilled_tokens": fresh, "effective_prompt_tokens": cached + fresh}}


class TensorFold(Generic):
    engine, owner, served = "tensorfold", "tensorfold", "Qwen3.8-27B"
    context_field = "max_model_len"
    closes_streams = takes_any_name = counts_limit = True

    def routes(self):
        return {"/health": {"status": "ok", "version": "1.0.7"}}

    def cached_fields(self, cached, fresh):
        return super().cached_fields(cached, fresh) | {"completion_tokens_details": {"reasoning_tokens": 0}}

    def last_events(self, usage, is_asked):
        return super().last_events(usage, is_asked) if is_asked else [chunk({}, "stop") | {"usage": usage}]

    def refuse_length(self, call):
        message = f"This server's maximum context length is {CONTEXT} tokens"
        refusal = error(message, code="context_length_exceeded", param="messages")
        if call.body.get("stream"):
            return call.send_stream([chunk({"role": "assistant"}), refusal])
        return call.send_json(refusal, 400)


class SavingTensorFold(TensorFold):
    """As with --learn-conversations. Its cache is its disk, and `in_memory` is what this process has used of that."""

    def __init__(self, **options):
        self.in_memory = []
        super().__init__(**options)

    def answer(self, call):
        prompt = rendered(call.body)
        if call.path != "/v1/imprint/resume":
            self.in_memory.append(prompt[: held_of(prompt, self.cache)] if "/imprint/" in call.path else prompt)
        if "/imprint/" not in call.path:
            return super().answer(call)
        ram, disk = held_of(prompt, self.in_memory), held_of(prompt, self.cache)
        place = {"resume_from": "disk" if disk > ram else "ram" if ram else "none", "wait_seconds": 0.01}
        return call.send_json({"disk": True, "tokens": len(prompt), "ram_tokens": ram, "disk_tokens": disk} | place)


class Ollama(Generic):
    engine, owner, served = "ollama", "library", "qwen3:8b"
    context_field, counts = None, False

    def routes(self):
        return {"/api/version": {"version": "0.24.0"}, "/api/ps": {"models": []}}

    def knows(self, name):
        return super().knows(name) or super().knows(f"{name}:latest")


ENGINES = [Vllm, Sglang, Ds4, Lucebox, TensorFold, Ollama, Generic]
