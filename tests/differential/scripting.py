"""Scripts a model to reason, answer and call tools in the format of any chat template.

The engine renders sample replies through the template, and the model is made to say what they became.
"""

import json
import re
from dataclasses import dataclass

from tests.models.script import Script

MARKER = re.compile(
    r"<\|[^<>\s]{1,40}>|<\w+\|>|<\uff5c[^<>]{1,40}\uff5c>|\[/?[A-Z_]{4,}\]|</?[A-Za-z][\w:]{0,40}>|\[e~\[|\]~!?b[\[\]]"
)
END_OF_TURN = re.compile(
    r"</s>|\[e~\[|<turn\|>|<\|tool_response>|<SPECIAL_12>|<sep>|</assistant>|<seed:eos>|<\|(end|return|call|calls|user|"
    r"observation|message_sep|role_end|assistant_end|tools_suffix_end|content_model_end_sampling)\|>|"
    r"<[^<>]*(im_end|eot|eom|eos|end.?of.?(turn|sentence|text|msg))[^<>]*>",
    re.IGNORECASE,
)
BOS, EOS = "<s>", "</s>"
BLANK = Script(("Blank",), ends=(EOS,), bos=BOS)

THOUGHT = "Musing briefly; settled."
ANSWER = "Behold: caf\u00e9 crates weigh plenty."
ASIDE = "Fetching those."
STOP_WORD = "weigh"
QUESTION, FOLLOWER = "Whatnow", "Whatnext"


def tool(name, description="Does it."):
    schema = {"type": "object", "properties": {"limit": {"type": "integer"}}, "required": ["limit"]}
    return {"type": "function", "function": {"name": name, "description": description, "parameters": schema}}


def call(name, limit, call_id):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": json.dumps({"limit": limit})}}


TOOLS = [tool("read"), tool("scan")]
CALLS = [call("read", 4711, "a1b2c3d4e"), call("scan", 5822, "f5g6h7i8j")]


@dataclass(frozen=True)
class Manner:
    """How a model words its replies."""

    thinks: bool = True
    calls: int = 1
    aside: bool = False  # it says something before them
    compact: bool = False  # it spaces arguments otherwise than the template does


@dataclass(frozen=True)
class Speech:
    script: Script
    takes_late_system: bool = False

    @property
    def has_calls(self):
        return bool(self.script.call)

    def is_scripted(self, text):
        """False if a grammar forced the model off its script. What it says there depends on the whole prompt."""
        script = self.script
        return any(text in "".join((*script.pieces, *branch)) for branch in (script.call, script.answer))


def shared_length(a, b):
    return next((at for at, pair in enumerate(zip(a, b, strict=False)) if pair[0] != pair[1]), min(len(a), len(b)))


def end_of_turn(text, start=0, ends=()):
    """The first marker from `start` on that ends a turn."""
    markers = MARKER.finditer(text, start)
    return next((marker for marker in markers if marker[0] in ends or END_OF_TURN.fullmatch(marker[0])), None)


def last_words_end(text, reply):
    """Where the last words or arguments of a reply end in a rendering of it, or 0."""
    content = (reply.get("content") or "").strip()
    words = re.findall(r"\w+", MARKER.sub(" ", content))[-1:]
    # An engine that does not know the format leaves markers at the end of the content.
    words += [content[content.rfind(word) :] for word in words]
    for made in reply.get("tool_calls", ()):
        words += re.findall(r"\d+", made["function"]["arguments"])
    return max((text.rfind(word) + len(word) for word in words if word in text), default=0)


class Sampler:
    def __init__(self, engine, thinks):
        self.engine, self.thinks = engine, thinks
        self.markers = set()

    def render(self, *messages, **fields):
        """What follows the question, or None if the template refuses or hides it."""
        body = {"messages": [{"role": "user", "content": QUESTION}, *messages], "tools": TOOLS} | fields
        answer = self.engine.request("/apply-template", body)
        if answer.status != 200 or QUESTION not in answer.json()["prompt"]:
            return None
        prompt = answer.json()["prompt"]
        self.markers.update(MARKER.findall(prompt))
        return prompt.rpartition(QUESTION)[2]

    def said(self, opening, reply):
        """The text that the model must sample after `opening` to give `reply`, and the token that ends it."""
        results = [
            {"role": "tool", "tool_call_id": made["id"], "content": FOLLOWER} for made in reply.get("tool_calls", ())
        ]
        followed = self.render(reply, *(results or [{"role": "user", "content": FOLLOWER}]))
        if followed is None or FOLLOWER not in followed:
            return None
        followed = followed.partition(FOLLOWER)[0]
        thoughtful = self.render(reply | {"reasoning_content": THOUGHT}, add_generation_prompt=False) or ""
        plain = self.render(reply, add_generation_prompt=False) or followed
        if not last_words_end(plain, reply | ({"content": ""} if results else {})):
            return None
        text = after_opening(opening, thoughtful if self.thinks else plain, plain)
        words_end, seam = last_words_end(text, reply), last_words_end(followed, reply)
        if end := end_of_turn(text, words_end):
            return text[: end.start()], end[0]
        end = end_of_turn(followed, seam) or MARKER.search(followed, seam)
        closing = followed[seam : end.start()] if end else ""
        return text[:words_end] + closing, end[0] if end else EOS


def after_opening(opening, thoughtful, plain):
    """A generation prompt may open or close a thought that a past reply lacks."""
    for whole in (thoughtful, plain):
        if THOUGHT in whole and whole.startswith(opening.rstrip()):
            return whole[shared_length(whole, opening) :]
    shared = shared_length(plain, opening)
    shared = next((found.start() for found in MARKER.finditer(plain) if found.start() < shared < found.end()), shared)
    if thought := re.search(r"<([\w:]*think\w*)>\s*$", opening):
        closer = f"</{thought[1]}>"
        return THOUGHT + closer + plain[shared:].rpartition(closer)[2]
    return plain[shared:]


def pieces_of(text):
    """Markers, and words with the space before them."""
    pieces = re.findall(rf"{MARKER.pattern}|(?:(?!{MARKER.pattern})\s)*(?:(?!{MARKER.pattern})\S)*", text)
    return [piece for piece in pieces if piece]


def sayable(pieces, said):
    """A model says each token once, and none of one byte. Such a piece joins a word before it, or else the next."""
    fused, pending = [], ""

    def is_new(text):
        return len(text.encode()) > 1 and text not in said and text not in fused

    for piece in pieces:
        pending += piece
        if not is_new(pending) and fused and not MARKER.fullmatch(fused[-1]):
            pending = fused.pop() + pending
        if is_new(pending):
            fused.append(pending)
            pending = ""
    while pending and fused and not is_new(pending):
        pending = fused.pop() + pending
    fused += [pending] if pending else []
    said.update(fused)
    return fused


def speech_for(engine, manner):
    """`engine` serves the template with the BLANK script, and with --no-prefill-assistant."""
    sampler = Sampler(engine, manner.thinks)
    opening = sampler.render()
    reply = {"role": "assistant", "content": ANSWER}
    answer, answer_end = (opening is not None and sampler.said(opening, reply)) or (ANSWER, EOS)
    if "<|channel|>final" in answer:  # in this format only a reply in the history ends with <|end|>
        answer_end = "<|return|>"
    calling = None
    for count in range(manner.calls if opening is not None else 0, 0, -1):
        message = reply | {"content": ASIDE * manner.aside, "tool_calls": CALLS[:count]}
        calling = calling or sampler.said(opening, message)
    calls, calls_end = calling or ("", EOS)
    if manner.compact:
        calls = calls.replace('"limit": ', '"limit":')
    late = sampler.render(reply, {"role": "system", "content": FOLLOWER}, {"role": "user", "content": "Well?"})

    answer, calls, said = pieces_of(answer), pieces_of(calls), set()
    shared = answer[: shared_length(answer, calls)]
    while shared and not shared[-1].strip():
        shared.pop()
    trunk = sayable(shared if calls else answer, said)
    script = Script(
        trunk,
        call=[*sayable(calls[len(shared) :], said), calls_end] if calls else (),
        answer=[*(sayable(answer[len(shared) :], said) if calls else ()), answer_end],
        specials=sorted(sampler.markers | set(MARKER.findall("".join(answer + calls)))),
        ends=tuple(dict.fromkeys((EOS, answer_end, calls_end))),
        bos=BOS,
    )
    return Speech(script, takes_late_system=FOLLOWER in (late or ""))
