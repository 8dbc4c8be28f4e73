"""As much of llama-server as the installer's trial uses. Usage: stand_in_engine.py NAME FLAG...

HOME/faults.json maps a part of an engine's name to what is wrong with it. It runs for every install of the tests, so it
imports only what loads quickly.
"""

import json
import os
import re
import socket
import sys

SPECIALS = {"<|im_start|>": 257, "<|im_end|>": 259}
# What a GPU's first kernel may meet, in the words of CUDA's runtime.
CUDA_ERRORS = {
    "old driver": "the provided PTX was compiled with an unsupported toolchain.",
    "old card": "no kernel image is available for execution on the device",
    "full": "out of memory",
    "crash": "an illegal memory access was encountered",
}
NAME, *FLAGS = sys.argv[1:]
with open(os.environ["HOME"] + "/faults.json") as listed:  # noqa: PTH123
    FAULT = next((fault for part, fault in json.load(listed).items() if part in NAME), None)
slots, files = [[], []], {}


def flag(name):
    return FLAGS[FLAGS.index(name) + 1]


def tokenize(text, specials=SPECIALS):
    """Pairs of an id and its piece."""
    return [
        (specials.get(piece, ord(piece[0])), piece)
        for piece in re.findall("|".join([*map(re.escape, specials), "(?s:.)"]), text)
    ]


def render(body, write=list):
    """The pieces of a chat's prompt. `write` makes those of a message's text."""
    pieces = []
    for message in body["messages"]:
        calls = [json.dumps(call["function"]) for call in message.get("tool_calls", [])]
        text = (message.get("content") or "") + "".join(calls)
        pieces += ["<|im_start|>", *message["role"], "\n", *write(text), "<|im_end|>", "\n"]
    return [*pieces, "<|im_start|>", *"assistant\n"]


def evaluate(body, tokens):
    slot = slots[body.get("id_slot", 0)]
    cached = 0
    while (
        body.get("cache_prompt", True) and cached < min(len(slot), len(tokens) - 1) and slot[cached] == tokens[cached]
    ):
        cached += 1
    slot[:] = tokens
    reply = {
        "content": "@@@@@@@@@@@@@@@@" if FAULT == "garbage" else "bcdefghijklmnopq",
        "prompt_progress": {"total": len(tokens), "cache": cached},
        "timings": {"prompt_n": len(tokens) - cached},
        "completion_probabilities": [{"top_logprobs": [{"id": 98, "logprob": -0.1}]}],
    }
    return f"data: {json.dumps(reply)}\n\n" if body.get("stream") else reply


def move_slot(slot, action, name):
    if action == "restore":
        slot[:] = files[name]
        return {"n_restored": len(slot)}
    files[name] = list(slot)
    with open(f"{flag('--slot-save-path')}/{name}", "wb") as file:  # noqa: PTH123
        return {"n_saved": len(slot), "n_written": file.write(bytes(64 + len(slot)))}


def answer(path, body):
    match re.split("[/?=]", path)[1:]:
        case ["tokenize"]:
            pairs = tokenize(body["content"])
            return {"tokens": [{"id": n, "piece": piece} if body.get("with_pieces") else n for n, piece in pairs]}
        case ["apply-template"]:
            return {"prompt": "".join(render(body))}
        case ["completion"]:
            prompt = body["prompt"]
            return evaluate(body, prompt if isinstance(prompt, list) else [n for n, _ in tokenize(prompt)])
        case ["v1", "chat", "completions"]:
            specials = {} if FAULT == "plain text" else SPECIALS
            pieces = render(body, lambda text: [piece for _, piece in tokenize(text, specials)])
            return evaluate(body, [tokenize(piece)[0][0] for piece in pieces])
        case ["slots", number, "action", action]:
            return move_slot(slots[int(number)], action, body["filename"])
        case ["slots"]:
            return [{"id": number, "generated": "a"} for number in range(len(slots))]
    return {"total_slots": len(slots), "default_generation_settings": {"n_ctx": 1024}}


def serve(stream):
    while start := stream.readline():
        headers = b"".join(iter(stream.readline, b"\r\n"))
        length = re.search(rb"(?i)content-length: (\d+)", headers)
        reply = answer(start.split()[1].decode(), json.loads(stream.read(int(length[1]) if length else 0) or "{}"))
        text = (reply if isinstance(reply, str) else json.dumps(reply)).encode()
        stream.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(text), text))
        stream.flush()


if FAULT in CUDA_ERRORS and flag("--device") != "none":
    sys.stderr.write(
        "0.00.412.118 E ggml_cuda_compute_forward: RMS_NORM failed\n"
        f"0.00.412.120 E CUDA error: {CUDA_ERRORS[FAULT]}\n"
        "0.00.412.121 E   current device: 0, in function ggml_cuda_compute_forward at ggml-cuda.cu:3172\n"
        "ggml-cuda.cu:119: CUDA error\n"
    )
    sys.stderr.flush()
    os.abort()
listener = socket.create_server((flag("--host"), int(flag("--port"))))
while True:
    serve(listener.accept()[0].makefile("rwb"))
