// The chat box. Each reply shows how the cache served its turn.

import { refresh } from "./api.js";
import { Follower, badge, byId, draw, element, keyed, onPress, quiet, titled, withAttributes } from "./dom.js";
import { receive } from "./reply.js";
import { keep, recall } from "./storage.js";
import { count, counted, duration, listed, otherNames, speed, uncoloured } from "./text.js";
import { decodeRate } from "./turns.js";

const KEPT_FIELDS = ["chat-text", "chat-system", "chat-temperature", "chat-max-tokens", "chat-key"];
const KINDS_WITHOUT_CHAT = ["embedding", "reranking"];
const CODE_BLOCK = /^```.*\n([^]*?)(?:^```[ \t]*$\n?|(?![^]))/m;

const box = byId("chat");
const follower = new Follower(box);
const picker = byId("chat-model");
const input = byId("chat-text");
// Each has a `question`, the `model`, the reply's `content` and `reasoning`, its `turn`, and any early `ending`.
let exchanges = recall("chat") ?? [];
let pending = null; // the `exchange` whose reply is on its way, and the `stopper` of its request
let models = [];
let frame = null;

const namesOf = (model) => [model.name, ...otherNames(model)];

function prose(text) {
  const parts = text.split(CODE_BLOCK).map((part, at) => [at % 2 ? "pre" : "p", part.replace(/^\n+|\s+$/g, "")]);
  return parts.filter(([, part]) => part).map(([tag, part]) => withAttributes(element(tag, "", part), { dir: "auto" }));
}

function cacheResult({ model, turn, ending }) {
  const { prompt_tokens: prompt, saved_tokens: saved } = turn;
  const rate = decodeRate(turn);
  const reuse = saved == null ? counted(prompt, "prompt token") : `${count(saved)} of ${count(prompt)} tokens cached`;
  const facts = listed(
    prompt && reuse,
    turn.first_token_ms != null && `first token ${duration(turn.first_token_ms / 1000)}`,
    rate && `${speed(rate)} tokens/s`,
    ending,
  );
  const miss = turn.miss ? element("code", "missed", turn.miss) : null;
  const result = element("div", "result", turn.cache ? badge(turn.cache) : null, miss, quiet(facts));
  return titled(result, listed(model, turn.id && `warmline explain ${turn.id}`));
}

function waitingFor(name) {
  const state = models.find((model) => namesOf(model).includes(name))?.state;
  return quiet(state === "loaded" ? "Waiting for the first token…" : `Waiting for ${name} to load…`);
}

function exchangeRows(exchange) {
  const { question, content, reasoning } = exchange;
  const thoughts = element("details", "", element("summary", "quiet", "Reasoning"), element("p", "quiet", reasoning));
  const isAwaited = exchange === pending?.exchange && !content && !reasoning;
  const reply = isAwaited
    ? [waitingFor(exchange.model)]
    : [reasoning ? thoughts : null, ...prose(content), cacheResult(exchange)];
  return [withAttributes(element("p", "question", question), { dir: "auto" }), element("div", "reply", ...reply)];
}

function render() {
  frame = null;
  const hint = element("p", "quiet hint", "Each reply shows how much of its prompt came from the cache.");
  follower.after(() => draw(box, ...(exchanges.length ? exchanges.flatMap(exchangeRows) : [hint])));
  box.setAttribute("aria-busy", Boolean(pending));
  draw(byId("chat-send"), pending ? "Stop" : "Send");
}

function showPicker() {
  const talkers = models.filter((model) => !KINDS_WITHOUT_CHAT.includes(model.kind));
  const names = talkers.flatMap(namesOf);
  const option = (name) => keyed(name, withAttributes(element("option", "", name), { value: name }));
  draw(picker, ...names.map(option));
  // Until the user chooses, offer a model that is loaded, so that a first message unloads nothing.
  const usual = talkers.find((model) => model.state === "loaded")?.name ?? (picker.value || names[0]);
  const wanted = names.includes(recall("chat-model")) ? recall("chat-model") : usual;
  if (picker.value !== wanted && document.activeElement !== picker) picker.value = wanted;
}

// The request log's entry replaces what the stream told: a slow turn's headers lack the cache, and some are a forecast.
export function showChat(status, recentTurns) {
  models = status.models;
  byId("chat-tenant").hidden = !status.has_tenants;
  showPicker();
  for (const exchange of exchanges) {
    const logged = exchange.turn.total_ms == null && recentTurns.find((turn) => turn.id === exchange.turn.id);
    if (!logged) continue;
    exchange.turn = { ...logged, excerpt: undefined };
    save();
  }
  render();
}

const save = () => keep("chat", exchanges.filter((exchange) => exchange !== pending?.exchange));

function setDraft(text) {
  input.value = text;
  keep(input.id, text);
}

function nextRequest(question) {
  const system = [{ role: "system", content: byId("chat-system").value }].filter((message) => message.content);
  const history = exchanges.flatMap((exchange) => [
    { role: "user", content: exchange.question },
    { role: "assistant", content: exchange.content },
  ]);
  const number = (id) => (byId(id).value ? byId(id).valueAsNumber : undefined);
  return {
    model: picker.value,
    messages: [...system, ...history, { role: "user", content: question }],
    temperature: number("chat-temperature"),
    max_tokens: number("chat-max-tokens"),
  };
}

function showFailure(error, key) {
  const wantsKey = error.code === "invalid_api_key";
  const keyAdvice = key ? "That key is wrong." : "Enter the API key of a tenant, and send again.";
  draw(byId("chat-error"), wantsKey ? keyAdvice : uncoloured(error.message));
  if (!wantsKey) return;
  byId("chat-key").focus();
  byId("chat-key").select();
}

function endEarly(exchange, ending) {
  exchange.ending = ending;
  if (exchange.content || exchange.reasoning || !exchanges.includes(exchange)) return;
  // A question that got no reply goes back to be sent again.
  exchanges.pop();
  setDraft([exchange.question, input.value].filter(Boolean).join("\n"));
}

async function send(question) {
  const request = nextRequest(question);
  const key = byId("chat-key").value.trim();
  const exchange = { question, model: request.model, content: "", reasoning: "", turn: {} };
  pending = { exchange, stopper: new AbortController() };
  const { signal } = pending.stopper;
  exchanges.push(exchange);
  keep("chat-model", request.model);
  setDraft("");
  draw(byId("chat-error"));
  render();
  follower.toEnd();
  try {
    await receive(exchange, { request, key, signal, onchange: () => (frame ??= requestAnimationFrame(render)) });
  } catch (error) {
    endEarly(exchange, signal.aborted ? "stopped" : "broken off");
    if (!signal.aborted) showFailure(error, key);
    pending.stopper.abort();
  }
  pending = null;
  save();
  render();
  refresh();
}

function showOptions(isShown) {
  byId("chat-settings").hidden = !isShown;
  byId("chat-options").setAttribute("aria-expanded", isShown);
}

for (const id of KEPT_FIELDS) {
  byId(id).value = recall(id) ?? "";
  byId(id).addEventListener("input", () => keep(id, byId(id).value));
}
addEventListener("pagehide", () => {
  if (!pending) return;
  endEarly(pending.exchange, "stopped");
  keep("chat", exchanges);
});
picker.addEventListener("change", () => keep("chat-model", picker.value));

byId("chat-form").addEventListener("submit", (event) => {
  event.preventDefault();
  if (pending || !input.value.trim()) return;
  if (!picker.value) return draw(byId("chat-error"), "No model here can chat.");
  if (document.activeElement === byId("chat-key")) input.focus();
  send(input.value);
});
// A browser can point only at a wrong value that is in view.
byId("chat-settings").addEventListener("invalid", () => showOptions(true), { capture: true });
byId("chat-card").addEventListener("keydown", (event) => {
  if (event.isComposing) return;
  if (event.key === "Escape") pending?.stopper.abort();
  // A phone has no Shift+Enter, so there Enter starts a new line.
  const sends = event.target === input ? !matchMedia("(pointer: coarse)").matches : event.target.matches("input");
  if (event.key !== "Enter" || event.shiftKey || !sends) return;
  event.preventDefault();
  byId("chat-form").requestSubmit();
});
onPress(byId("chat-send"), () => (pending ? pending.stopper.abort() : byId("chat-form").requestSubmit()));
onPress(byId("chat-options"), () => showOptions(byId("chat-settings").hidden));
onPress(byId("chat-clear"), () => {
  exchanges = [];
  pending?.stopper.abort();
  draw(byId("chat-error"));
  save();
  render();
  input.focus();
});
