// The models and the workers, with the buttons that load, unload, drain and resume them.

import { call, refresh } from "./api.js";
import { badge, byId, draw, element, keyed, meter, onPress, quiet, titled, withAttributes } from "./dom.js";
import { followLog, followedModel } from "./log.js";
import { bytes, compact, count, counted, duration, listed, otherNames, uncoloured } from "./text.js";

const MOST_WITHOUT_FILTER = 5;
const MOST_NAMED = 3;

let models = [];

const isResident = (model) => model.launched && ["downloading", "loading", "loaded"].includes(model.state);
const heading = (name, ...badges) => element("span", "heading", name, ...badges);
const note = (kind, text) => (text ? element("p", `note ${kind}`, uncoloured(text)) : null);

function button(label, action, name, attributes) {
  const described = { "data-action": action, "data-name": name, "aria-label": `${label} ${name}`, ...attributes };
  return withAttributes(element("button", "", label), described);
}

function modelButtons(model) {
  const { name, state } = model;
  const log = button("Log", "log", name, { "aria-pressed": name === followedModel() });
  if (isResident(model)) return [log, button(state === "loaded" ? "Unload" : "Cancel", "unload", name)];
  return [log, button(state === "failed" ? "Retry" : "Load", "load", name)];
}

function modelRow(model) {
  const state = model.progress == null ? model.state : `${model.state} ${Math.floor(100 * model.progress)}%`;
  const spill = model.spilled_bytes ? badge("spilled", `${bytes(model.spilled_bytes)} spilled to the CPU`) : null;
  const facts = listed(
    model.kind,
    model.context && `${count(model.context)} tokens`,
    model.slots && counted(model.slots, "slot"),
    model.devices?.length && `on ${model.devices.join(", ")}`,
    model.group && `group ${model.group}`,
    otherNames(model).length && `also ${otherNames(model).join(", ")}`,
    model.saved_tokens && `${duration(model.saved_s)} of prefill saved`,
  );
  const row = element(
    "div",
    "model",
    heading(element("b", "", model.name), badge(model.state, state), spill),
    element("span", "tools", ...(model.launched ? modelButtons(model) : [quiet("attached")])),
    element("span", "quiet facts", facts),
    model.progress == null ? null : meter([model.state, model.progress]),
    note("spilled", spill && "Part of it does not fit the GPU, so it runs slower. A smaller context or file may fit."),
    note("failed", model.cause),
  );
  return keyed(model.name, row);
}

function showModels() {
  const filter = byId("model-filter");
  filter.hidden = models.length <= MOST_WITHOUT_FILTER && !filter.value;
  const wanted = filter.value.trim().toLowerCase();
  const names = (model) => [model.name, ...otherNames(model), model.group ?? ""];
  const shown = models.filter((model) => names(model).some((name) => name.toLowerCase().includes(wanted)));
  draw(byId("models"), ...(shown.length ? shown.map(modelRow) : [quiet(wanted ? "No model matches." : "None.")]));

  // In a long list, the loaded ones may be scrolled out of sight.
  const loaded = models.filter((model) => model.state === "loaded").map((model) => model.name);
  const which = !filter.hidden && loaded.length && loaded.length <= MOST_NAMED ? `: ${loaded.join(", ")}` : "";
  draw(byId("loaded"), `${loaded.length} of ${models.length} loaded${which}`);
  byId("unload-all").hidden = !models.some((model) => model.launched);
  byId("unload-all").setAttribute("aria-disabled", !models.some(isResident));
}

function slotBox(slot, context) {
  const head = element("span", "slot-head", element("span", "", slot.state), count(slot.tokens || null));
  const box = element("div", `slot ${slot.state}`, head, meter(["fill", slot.tokens / context]));
  const owner = slot.tenant ? `, for ${slot.tenant}` : "";
  return titled(box, `${count(slot.tokens)} of ${count(context)} tokens${owner}`);
}

// For an engine that reports its own load, as vLLM and SGLang do.
function rankBox(rank, index, ranks) {
  const name = ranks.length > 1 ? `rank ${index}` : "KV in use";
  const head = element("span", "slot-head", element("span", "", name), `${Math.round(100 * rank.kv_used)}%`);
  const load = quiet(`${count(rank.running)} running · ${count(rank.waiting)} waiting`);
  const box = element("div", `slot rank ${rank.running ? "serving" : "warm"}`, head, meter(["fill", rank.kv_used]), load);
  const size = rank.kv_tokens ? `, which holds ${count(rank.kv_tokens)} tokens` : "";
  return titled(box, `The share that running requests take of the engine's KV cache${size}`);
}

function workerRow(worker, _, all) {
  const facts = listed(
    worker.model,
    worker.prefill_tokens_per_s && `prefills ${compact(Math.round(worker.prefill_tokens_per_s))} tokens/s`,
    worker.restarts && counted(worker.restarts, "restart"),
    worker.conversations && `${worker.handed_over} of ${counted(worker.conversations, "conversation")} handed over`,
  );
  const slots = worker.slots.map((slot) => slotBox(slot, worker.context));
  if (worker.state !== "down" && worker.ranks.every((rank) => rank.kv_used != null)) {
    slots.push(...worker.ranks.map(rankBox));
  }
  if (!slots.length && worker.engine) {
    slots.push(quiet(`${worker.engine} manages its own cache · ${counted(worker.requests, "request")}`));
  }
  const isOut = ({ state }) => ["draining", "drained", "leaving"].includes(state);
  // An unload drains the model's workers too, and resuming one would not stop it.
  const isUnloading = models.some((model) => model.name === worker.model && model.state === "unloading");
  const isLast = !isUnloading && all.every((other) => other.model !== worker.model || isOut(other));
  const [label, action] = isOut(worker) ? ["Resume", "resume"] : ["Drain", "drain"];
  const name = heading(titled(element("b", "", worker.name), worker.engine), badge(worker.state));
  const row = element(
    "div",
    "worker",
    element("div", "", name, quiet(facts)),
    element("div", "slots", ...slots),
    element("span", "tools", button(label, action, worker.name, { "aria-disabled": isUnloading })),
    worker.cause ? note("failed", worker.cause) : note("quiet", worker.shortcomings),
    note("draining", isLast && `No worker of ${worker.model} takes turns until one is resumed.`),
  );
  return keyed([worker.model, worker.name], row);
}

export function showFleet(status) {
  models = status.models;
  showModels();
  draw(byId("workers"), ...(status.workers.length ? status.workers.map(workerRow) : [quiet("No engine is running.")]));
}

// `kind` is "models" or "workers".
async function order(kind, action, names) {
  byId("notice").hidden = true;
  const send = (name) =>
    call(`${kind}/${encodeURIComponent(name)}/${action}`, { body: {} }).then(
      () => null,
      (error) => `Could not ${action} ${name}: ${error.message}`,
    );
  const failures = (await Promise.all(names.map(send))).filter(Boolean);
  if (failures.length) {
    byId("notice").hidden = false;
    byId("notice-text").textContent = failures.join("\n");
  }
  refresh();
}

onPress(byId("models"), (pressed) => {
  const { action, name } = pressed.dataset;
  if (action !== "log") return order("models", action, [name]);
  followLog(name === followedModel() ? "" : name, pressed);
});
onPress(byId("workers"), ({ dataset }) => order("workers", dataset.action, [dataset.name]));
onPress(byId("unload-all"), () => order("models", "unload", models.filter(isResident).map((model) => model.name)));
onPress(byId("notice"), () => (byId("notice").hidden = true));
