"""Words a chat request in the Messages and Responses APIs, and reads their answers back, by docs/dialects.md.

An answer is read into a summary: what all three APIs can say of a reply.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass

from tests.differential import replies

ENGINE_FIELDS = ("logit_bias", "cache_prompt", "chat_template_kwargs", "reasoning_format", "thinking_budget_tokens")
SHARED_FIELDS = ("model", "temperature", "stream", *ENGINE_FIELDS)


def summary(text, reasoning, calls, cut_off, prompt_tokens, output_tokens):
    message = {"role": "assistant", "content": text} | ({"reasoning_content": reasoning} if reasoning else {})
    made = [{"id": id_, "type": "function", "function": {"name": name, "arguments": args}} for id_, name, args in calls]
    usage = {"prompt_tokens": prompt_tokens, "completion_tokens": output_tokens}
    return {"message": message | ({"tool_calls": made} if made else {}), "cut_off": cut_off, "usage": usage}


def chat_summary(body):
    usage = {name: body["usage"][name] for name in ("prompt_tokens", "completion_tokens")}
    cut_off = body["choices"][0]["finish_reason"] == "length"
    return {"message": replies.message_of(body), "cut_off": cut_off, "usage": usage}


def with_parsed_arguments(whole):
    """Messages gives arguments as an object, so their spelling is lost. See Allowed.MALFORMED_ARGUMENTS."""

    def parsed(made):
        text, arguments = made["function"]["arguments"], replies.parsed_arguments(made)
        if arguments is None:
            arguments = {"malformed_arguments": text} if text else {}
        return made | {"function": made["function"] | {"arguments": arguments}}

    return whole | {
        "message": whole["message"] | {"tool_calls": [*map(parsed, whole["message"].get("tool_calls", ()))]}
    }


def blocks_of(message):
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}]
    blocks = []
    if thinking := message.get("reasoning_content"):
        blocks.append({"type": "thinking", "thinking": thinking, "signature": ""})
    if message["content"]:
        blocks.append({"type": "text", "text": message["content"]})
    for made in message.get("tool_calls", ()):
        name, arguments = made["function"]["name"], replies.parsed_arguments(made)
        blocks.append({"type": "tool_use", "id": made["id"], "name": name, "input": arguments})
    return blocks


def messages_request(chat):
    body = {name: chat[name] for name in (*SHARED_FIELDS, "max_tokens") if name in chat} | {"messages": []}
    for at, message in enumerate(chat["messages"]):
        if at == 0 and message["role"] == "system":
            body["system"] = message["content"]
        elif message["role"] == "tool" == chat["messages"][at - 1]["role"]:
            body["messages"][-1]["content"] += blocks_of(message)
        else:
            role = "user" if message["role"] == "tool" else message["role"]
            body["messages"].append({"role": role, "content": blocks_of(message)})
    if "tools" in chat:
        functions = (offered["function"] for offered in chat["tools"])
        body["tools"] = [
            {"name": one["name"], "description": one["description"], "input_schema": one["parameters"]}
            for one in functions
        ]
    if "tool_choice" in chat:
        body["tool_choice"] = {"type": "any" if chat["tool_choice"] == "required" else chat["tool_choice"]}
    if "stop" in chat:
        body["stop_sequences"] = chat["stop"]
    if "reasoning_effort" in chat:
        body["output_config"] = {"effort": chat["reasoning_effort"]}
    if "enable_thinking" in chat.get("chat_template_kwargs", ()):
        on = body.pop("chat_template_kwargs")["enable_thinking"]
        body["thinking"] = {"type": "adaptive" if on else "disabled"}
    return body


def streamed_message(events):
    message = {"content": [], "usage": {}}
    for event in events:
        if event["type"] == "message_start":
            message["usage"] |= event["message"]["usage"]
        elif event["type"] == "content_block_start":
            message["content"].append(event["content_block"])
        elif event["type"] == "content_block_delta":
            block = message["content"][event["index"]]
            for name in event["delta"].keys() & {"text", "thinking", "partial_json"}:
                block[name] = block.get(name, "") + event["delta"][name]
        elif event["type"] == "message_delta":
            message |= event["delta"] | {"usage": message["usage"] | event["usage"]}
    return message


def messages_summary(answer):
    message = streamed_message(answer.events()) if replies.is_stream(answer) else answer.json()
    blocks, usage = message["content"], message["usage"]
    uses = [block for block in blocks if block["type"] == "tool_use"]
    return summary(
        "".join(block.get("text", "") for block in blocks),
        "".join(block.get("thinking", "") for block in blocks),
        [(use["id"], use["name"], use.get("partial_json") or json.dumps(use["input"])) for use in uses],
        message["stop_reason"] == "max_tokens",
        usage["input_tokens"] + usage["cache_read_input_tokens"],
        usage["output_tokens"],
    )


def items_of(message):
    if message["role"] == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": message["content"]}]
    items = []
    if thinking := message.get("reasoning_content"):
        items.append({"type": "reasoning", "summary": [], "content": [{"type": "reasoning_text", "text": thinking}]})
    if message["content"]:
        items.append({"role": message["role"], "content": message["content"]})
    calls = message.get("tool_calls", ())
    return items + [{"type": "function_call", "call_id": made["id"], **made["function"]} for made in calls]


def responses_request(chat):
    body = {name: chat[name] for name in (*SHARED_FIELDS, "tool_choice", "stop") if name in chat}
    body["input"] = [item for message in chat["messages"] for item in items_of(message)]
    if "tools" in chat:
        body["tools"] = [{"type": "function", **offered["function"]} for offered in chat["tools"]]
    if "reasoning_effort" in chat:
        body["reasoning"] = {"effort": chat["reasoning_effort"]}
    return body | {"max_output_tokens": chat["max_tokens"]}


def response_of(answer):
    return answer.events()[-1]["response"] if replies.is_stream(answer) else answer.json()


def responses_summary(answer):
    """A stream's texts are taken from its deltas, and the rest from its last event."""
    events = answer.events() if replies.is_stream(answer) else []
    response = response_of(answer)

    def text(kind):
        if events:
            return "".join(event["delta"] for event in events if event["type"] == f"response.{kind}.delta")
        parts = (part for item in response["output"] for part in item.get("content") or ())
        return "".join(part["text"] for part in parts if part["type"] == kind)

    calls = [item for item in response["output"] if item["type"] == "function_call"]
    return summary(
        text("output_text"),
        text("reasoning_text"),
        [(made["call_id"], made["name"], made["arguments"]) for made in calls],
        response["status"] == "incomplete",
        response["usage"]["input_tokens"],
        response["usage"]["output_tokens"],
    )


@dataclass(frozen=True)
class Translation:
    request: Callable
    summary: Callable


CHAT, COMPLETIONS, MESSAGES, RESPONSES = "/v1/chat/completions", "/v1/completions", "/v1/messages", "/v1/responses"
TRANSLATIONS = {
    MESSAGES: Translation(messages_request, messages_summary),
    RESPONSES: Translation(responses_request, responses_summary),
}
