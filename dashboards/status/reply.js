// Asks for a chat reply, and reads its stream.

import { call } from "./api.js";

// The JSON of each server-sent event, up to the closing "[DONE]".
async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (;;) {
    const { done, value } = await reader.read().catch(() => ({ done: true }));
    if (done) throw new Error("the connection ended before the reply did");
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data:"))) {
      const data = line.slice("data:".length).trim();
      if (data === "[DONE]") return;
      if (data) yield JSON.parse(data);
    }
  }
}

// Fills `reply` as its stream arrives, and calls `onchange` each time. `reply.turn` gets as many of the request log's
// fields as the stream tells.
export async function receive(reply, { request, key, signal, onchange }) {
  const body = { ...request, stream: true, stream_options: { include_usage: true } };
  const response = await call("chat", { body, headers: key ? { "X-Api-Key": key } : {}, signal });
  const { headers } = response;
  const turn = { id: headers.get("X-Request-Id"), cache: headers.get("X-Warmline-Cache") };
  reply.turn = Object.assign(turn, { miss: headers.get("X-Warmline-Miss") });
  for await (const { error, choices, usage } of events(response)) {
    if (error) throw new Error(error.message);
    const { delta, finish_reason: finish } = choices?.[0] ?? {};
    reply.content += delta?.content ?? "";
    reply.reasoning += delta?.reasoning_content ?? delta?.reasoning ?? "";
    if (finish === "length") reply.ending = "cut off at the limit on tokens";
    if (usage) {
      turn.prompt_tokens = usage.prompt_tokens;
      turn.saved_tokens = usage.prompt_tokens_details?.cached_tokens;
      turn.completion_tokens = usage.completion_tokens;
    }
    onchange();
  }
}
