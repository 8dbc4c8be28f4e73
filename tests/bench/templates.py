"""What each chat template gets. Usage: python -m tests.bench.templates FILE.jinja...

For each template, a hybrid model is scripted to say what the template itself makes of a reply, in that template's own
markers. It then holds three turns with a client that drops reasoning. A cell gives the continuation, and the tokens
that the third turn waited for beyond the text of its new message.
"""

import re
import sys
from pathlib import Path

from tests.bench.scratch import scratch_lab
from tests.helpers.agent import Agent
from tests.models.scripted import Script

MARKER = re.compile(
    '<\\|\\w+\\|?>|<\\w+\\|>|<\\|"\\|>|<\uff5c[^<>\uff5c]+\uff5c>|\\[/?[A-Z_]{4,}\\]|</?(?:s|think|tool_\\w+|arg_\\w+|\\w+_of_turn)>'
)
# The tokens that end a turn, by one that only this family's templates have. The first is also `eos_token`.
ENDS = {
    "<|channel|>": ("<|return|>", "<|call|>"),
    "<|observation|>": ("<|user|>", "<|observation|>"),
    "<turn|>": ("<turn|>", "<|tool_response>"),
    "<end_of_turn>": ("<end_of_turn>",),
    "<|eot_id|>": ("<|eot_id|>",),
    "<\uff5cAssistant\uff5c>": ("<\uff5cend\u2581of\u2581sentence\uff5c>",),
    "[INST]": ("</s>",),
    "<|im_end|>": ("<|im_end|>",),
}
ANSWER = {"role": "assistant", "reasoning_content": "Let me see.", "content": "It is in the notes."}
# A string would need its quote twice, and a scripted model says each token once.
FUNCTION = {"name": "read", "arguments": '{"limit": 20}'}
CALL = ANSWER | {"content": "", "tool_calls": [{"id": "a1b2c3d4e", "type": "function", "function": FUNCTION}]}


def script_for(engine, reply, ends, markers):
    agent = Agent("template", 40)

    def render(**fields):
        return engine.request("/apply-template", agent.body(**fields)).ok().json()["prompt"]

    prompt = render()
    whole = render(messages=[*agent.messages, reply], add_generation_prompt=False)
    question = agent.messages[-1]["content"]
    opening, said = prompt.split(question)[1], whole.split(question)[1]
    # A generation prompt may open or close a thought that a past reply lacks.
    while not said.startswith(opening):
        opening = opening[:-1]
    pieces = [piece for piece in re.split(f"({'|'.join(map(re.escape, markers))})", said[len(opening) :]) if piece]
    stop = next((at for at, piece in enumerate(pieces) if piece in ends), len(pieces))
    end = pieces[stop] if stop < len(pieces) else ends[-1 if "tool_calls" in reply else 0]
    while not pieces[stop - 1].strip() or pieces[stop - 1] == "<|end|>":
        stop -= 1
    return Script(pieces[:stop], answer=(end,), specials=markers, ends=ends, bos="<|start_of_text|>")


def converse(lab, model, calls, tools):
    proxy, agent = lab.before([lab.engine(model)]), Agent("template", 100, tools=tools)
    for offered in agent.tools:
        offered["function"]["parameters"]["required"] = ["limit"]
    extra, modes = 0, set()
    for number in range(3):
        turn = agent.turn(proxy, logprobs=False, top_logprobs=None)
        report = proxy.report(turn.answer)
        if [call["function"]["name"] for call in turn.message.get("tool_calls", ())] != ["read"] * calls:
            return "not parsed"
        if number > 0:
            modes.add("live" if report["spliced"] else "faithful" if "faithful" in proxy.log else "predicted")
            extra = turn.waited_for - turn.new
    return f"{' then '.join(sorted(modes))}, {extra}{f' ({turn.miss})' if turn.miss else ''}"


def trial(path):
    template = path.read_text()
    ends = next(ends for sign, ends in ENDS.items() if sign in template)
    markers = sorted({*MARKER.findall(template), *ends}, key=lambda marker: (-len(marker), marker))
    with scratch_lab() as lab:
        blank = Script(("Blank",), specials=markers, ends=ends, bos="<|start_of_text|>")
        engine = lab.engine(lab.models("hybrid", template=template, script=blank), args=["--no-prefill-assistant"])
        for reply, tools in ((CALL, ["read"]), (ANSWER, ["read"]), (ANSWER, [])):
            try:
                model = lab.models("hybrid", template=template, script=script_for(engine, reply, ends, markers))
                yield converse(lab, model, reply is CALL, tools)
            except AssertionError as error:
                yield f"refused: {error}"


if __name__ == "__main__":
    print("| template | after tool calls | after an answer | without tools |\n|---|---|---|---|")
    for file in map(Path, sys.argv[1:]):
        print(f"| {file.stem} | {' | '.join(trial(file))} |", flush=True)
