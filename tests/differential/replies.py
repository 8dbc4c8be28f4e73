"""Reads the answers of the engine's own routes, and finds where two of them differ."""

import json

from tests.differential.allowed import LOGPROB_TOLERANCE

# Only the presence and type of these are compared. See Allowed.CACHED_TOKENS and ASKED_NAME.
VOLATILE = {"created", "cached_tokens", "model"}
JOINED = {"content", "reasoning_content", "arguments", "text"}


def is_stream(answer):
    return answer.headers["Content-Type"].startswith("text/event-stream")


def events_of(answer):
    """In a stream of several prompts, the current engine also sends `data: null`, which has no member to compare."""
    return [event for event in answer.events() if event is not None]


def merge(whole, part):
    """Adds a stream's chunk to the earlier ones, as a client does. No member is dropped."""
    for name, value in part.items():
        known = whole.get(name)
        if name in ("choices", "tool_calls") and isinstance(value, list):
            items = {item["index"]: item for item in known or ()}
            for item in value:
                merge(items.setdefault(item["index"], {}), item)
            whole[name] = [items[index] for index in sorted(items)]
        elif isinstance(value, dict):
            whole[name] = merge(known or {}, value)
        elif known and value is not None and name in JOINED:
            whole[name] = known + value
        elif known is None or value is not None:
            whole[name] = value
    return whole


def body_of(answer):
    if not is_stream(answer):
        return answer.json()
    whole = {"[DONE]": answer.text.rstrip().endswith("data: [DONE]")}
    for event in events_of(answer):
        # Each prompt of several has its own usage, and they end in any order.
        if event.get("object") == "text_completion" and "usage" in event and event["choices"]:
            event["choices"][0]["usage"] = event.pop("usage")
        merge(whole, event)
    return whole


def failure_of(answer):
    """The status and the message of a refusal, or of a stream that failed after its headers. Otherwise None."""
    events = events_of(answer) if is_stream(answer) else [answer.json()]
    for event in (event for event in events if isinstance(event, dict)):
        if error := event.get("error") or event.get("response", {}).get("error"):
            return answer.status, error["message"]
    return None if answer.status == 200 else (answer.status, answer.text)


def message_of(body, index=0):
    """The reply as a client keeps it."""
    choice = body["choices"][index]
    said = choice.get("message") or choice["delta"]
    message = {"role": "assistant", "content": said.get("content") or ""}
    if said.get("reasoning_content"):
        message["reasoning_content"] = said["reasoning_content"]
    if said.get("tool_calls"):
        message["tool_calls"] = [
            {name: made[name] for name in ("id", "type", "function")} for made in said["tool_calls"]
        ]
    return message


def comparable(value, same_prompt, name=""):
    """Without ids, times and timings' values. After another prompt, its size and the logprobs' values go too."""
    if isinstance(value, list):
        if name == "top_logprobs":
            # Runners-up with all but equal logprobs may swap places, so only the first is compared by name.
            value = [*value[:1], *({"members": sorted(other), "logprob": other["logprob"]} for other in value[1:])]
        return [comparable(item, same_prompt) for item in value]
    if isinstance(value, dict):
        if name == "timings":
            return sorted(value)
        return {member: comparable(item, same_prompt, member) for member, item in value.items()}
    is_id = name == "id" and isinstance(value, str)
    follows_prompt = name in ("logprob", "prompt_tokens", "total_tokens") and not same_prompt
    return f"<{type(value).__name__}>" if is_id or follows_prompt or name in VOLATILE else value


def differences(alone, served, path=""):
    """Gives the path of each member that differs, with both values."""
    if isinstance(alone, dict) and isinstance(served, dict):
        for name in alone | served:
            yield from differences(alone.get(name, "<absent>"), served.get(name, "<absent>"), f"{path}.{name}")
    elif isinstance(alone, list) and isinstance(served, list) and len(alone) == len(served):
        for a, b in zip(alone, served, strict=True):
            yield from differences(a, b, f"{path}[]")
    elif isinstance(alone, float) and isinstance(served, float):
        if abs(alone - served) > LOGPROB_TOLERANCE:
            yield path, alone, served
    elif alone != served:
        yield path, alone, served


def parsed_arguments(made):
    """None for a call that was cut off."""
    try:
        return json.loads(made["function"]["arguments"])
    except ValueError:
        return None
