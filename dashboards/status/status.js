// Polls the admin API, and redraws the page from its answers.

import { plotFirstToken, plotHitRate } from "./plots.js";
import { SOURCES, bytes, clock, compact, count, counted, duration, element, meter, percent, titled } from "./text.js";

const POLL_MS = 1000;
const ANSWER_MS = 10_000;
const FETCHED_TURNS = 300;
const SHOWN_TURNS = 50;

const byId = (id) => document.getElementById(id);
const quiet = (text) => element("span", "quiet", text);
const badge = (kind, text = kind) => element("span", `badge ${kind}`, text);
const drawn = new Map();
let latest = null;
let timer = null;

// Leaves a part alone while its data is the same, or while the reader is selecting text in it.
function draw(id, data, build) {
  const key = JSON.stringify(data);
  const selection = getSelection();
  if (drawn.get(id) === key || (!selection.isCollapsed && byId(id).contains(selection.anchorNode))) return;
  drawn.set(id, key);
  byId(id).replaceChildren(...build(data));
}

function figures({ traffic, snapshots, index }) {
  const figure = (label, value, ...rest) => element("div", "card figure", quiet(label), element("b", "", value), ...rest);
  const { live, cold } = traffic.sources;
  const turns = Object.values(traffic.sources).reduce((sum, source) => sum + source.turns, 0);
  const reuse = SOURCES.map((name) => [name, traffic.sources[name]?.saved_tokens / traffic.prompt_tokens]);
  const answered = SOURCES.map((name) => [name, traffic.sources[name]?.turns / turns]);
  const longer = Math.max(live?.first_token_ms ?? 0, cold?.first_token_ms ?? 0);
  return [
    figure(
      "Hit rate",
      percent(traffic.saved_tokens, traffic.prompt_tokens),
      meter(...reuse),
      quiet(`${compact(traffic.saved_tokens)} tokens, ${duration(traffic.saved_s)} of prefill saved`),
    ),
    figure(
      "First token of a live turn",
      duration(live?.first_token_ms / 1000),
      meter(["live", live?.first_token_ms / longer]),
      quiet(cold ? `against ${duration(cold.first_token_ms / 1000)} for a cold one` : "no cold turns to compare"),
    ),
    figure(
      "Turns",
      count(turns),
      meter(...answered),
      quiet(`${count(traffic.misses.reduce((sum, miss) => sum + miss.turns, 0))} missed, ${counted(traffic.errors, "error")}`),
    ),
    figure(
      "Snapshots",
      snapshots.enabled ? bytes(snapshots.bytes) : "off",
      meter(["snapshot", snapshots.bytes / snapshots.max_bytes]),
      quiet(`${counted(snapshots.count, "file")}, ${bytes(snapshots.max_bytes)} allowed · index ${bytes(index.bytes)}`),
    ),
  ];
}

function slotBox(slot, context) {
  const head = element("span", "slot-head", element("span", "", slot.state), count(slot.tokens || null));
  const box = element("div", `slot ${slot.state}`, head, meter(["fill", slot.tokens / context]));
  const owner = slot.tenant ? `, for ${slot.tenant}` : "";
  return titled(box, `${count(slot.tokens)} of ${count(context)} tokens${owner}`);
}

function modelRow(model) {
  const state = model.progress == null ? model.state : `${model.state} ${Math.floor(100 * model.progress)}%`;
  const aliases = model.aliases.length && `also ${model.aliases.join(", ")}`;
  const saved = model.saved_tokens && `${duration(model.saved_s)} of prefill saved in all`;
  const facts = [model.kind, model.context && `${count(model.context)} tokens`, aliases, saved].filter(Boolean).join(" · ");
  const name = element("span", "worker-name", element("b", "", model.name), badge(model.state, state));
  return element("div", "model", name, quiet(facts), model.cause ? element("p", "note failed", model.cause) : null);
}

function workerRow(worker) {
  const rate = worker.prefill_tokens_per_s && `prefills ${compact(Math.round(worker.prefill_tokens_per_s))} tokens/s`;
  const facts = [worker.model, rate, worker.restarts && counted(worker.restarts, "restart")].filter(Boolean).join(" · ");
  const name = element("span", "worker-name", titled(element("b", "", worker.name), worker.engine), badge(worker.state));
  const slots = worker.slots.map((slot) => slotBox(slot, worker.context));
  if (!slots.length && worker.engine) {
    slots.push(quiet(`${worker.engine} manages its own cache · ${counted(worker.requests, "request")}`));
  }
  const why = worker.cause ?? worker.shortcomings;
  const note = why ? element("p", worker.cause ? "note failed" : "note quiet", why) : null;
  return element("div", "worker", element("div", "", name, quiet(facts)), element("div", "slots", ...slots), note);
}

function missRow(miss, _, all) {
  const head = element("span", "miss-head", element("code", "", miss.reason), element("b", "", count(miss.turns)));
  return element("div", "miss", head, meter(["missed", miss.turns / all[0].turns]), quiet(miss.meaning));
}

function trouble(turn) {
  if (turn.error) return [element("code", "failed", `${turn.status} ${turn.error}`)];
  return turn.miss ? [element("code", "missed", turn.miss), quiet(` at message ${turn.miss_message}`)] : [];
}

function turnRow(turn) {
  const cell = (className, ...content) => element("td", className, ...content);
  const known = turn.saved_tokens != null && turn.prompt_tokens;
  const share = turn.saved_tokens / turn.prompt_tokens;
  return element(
    "tr",
    "",
    cell("quiet", clock(turn.time)),
    cell("", titled(element("code", "id", turn.id), `warmline explain ${turn.id}`)),
    cell("name", turn.tenant ?? "–"),
    cell("name", turn.model ?? "–"),
    cell("name", turn.worker ?? "–", turn.slot == null ? null : quiet(` #${turn.slot}`)),
    cell("", turn.cache ? badge(turn.cache) : "–"),
    cell("number", count(turn.prompt_tokens)),
    known ? cell("reused", meter([turn.cache, share]), `${Math.floor(100 * share)}%`) : cell("quiet", "unknown"),
    cell("number", duration(turn.first_token_ms / 1000)),
    cell("", ...trouble(turn)),
  );
}

function excerptRow({ excerpt }) {
  const side = (label, name) => {
    const start = `${excerpt.starts_earlier ? "…" : ""}${excerpt.before}`;
    const rest = element("mark", "", excerpt[name], excerpt[`${name}_goes_on`] ? "…" : "");
    return [quiet(label), element("code", name, start, rest)];
  };
  const sides = element("div", "excerpt", ...side("before", "earlier"), ...side("now", "later"));
  const cell = element("td", "", quiet(`It differs in ${excerpt.where}:`), sides);
  cell.colSpan = 10;
  return element("tr", "", cell);
}

function turnRows(turns) {
  if (turns.length) return turns.flatMap((turn) => (turn.excerpt ? [turnRow(turn), excerptRow(turn)] : turnRow(turn)));
  const cell = element("td", "quiet", "None yet.");
  cell.colSpan = 10;
  return [element("tr", "", cell)];
}

function render() {
  if (!latest) return;
  const { status, turns } = latest;
  const { traffic } = status;
  const span = Math.min(status.uptime_s, status.time - traffic.start);
  byId("about").textContent = `last ${duration(span)} · up ${duration(status.uptime_s)} · v${status.version}`;
  byId("load").textContent = `${counted(status.open_requests, "request")} open, ${count(status.queued)} queued`;
  draw("figures", { traffic, snapshots: status.snapshots, index: status.index }, figures);
  draw("models", status.models, (models) => models.map(modelRow));
  draw("workers", status.workers, (workers) => (workers.length ? workers.map(workerRow) : [quiet("None.")]));
  draw("misses", traffic.misses, (misses) => (misses.length ? misses.map(missRow) : [quiet("None.")]));
  const wanted = turns.filter((turn) => !byId("only-trouble").checked || turn.miss || turn.error);
  draw("turns", wanted.slice(0, SHOWN_TURNS), turnRows);
  plotHitRate(byId("hit-rate"), traffic);
  plotFirstToken(byId("first-token"), traffic);
}

async function get(path) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  const response = await fetch(path, { headers, signal: AbortSignal.timeout(ANSWER_MS) });
  const body = await response.json();
  if (!response.ok) throw Object.assign(new Error(body.error.message), { status: response.status });
  return body;
}

function askForToken() {
  byId("refusal").textContent = sessionStorage.getItem("token") ? "That token is wrong." : "";
  sessionStorage.removeItem("token");
  byId("state").replaceChildren();
  byId("board").hidden = true;
  byId("sign-in").hidden = false;
  byId("token").focus();
}

async function poll() {
  try {
    const [status, { turns }] = await Promise.all([get("api/status"), get(`api/turns?limit=${FETCHED_TURNS}`)]);
    latest = { status, turns: turns.sort((a, b) => b.time - a.time) };
    byId("sign-in").hidden = true;
    byId("board").hidden = false;
    byId("board").classList.remove("stale");
    draw("state", status.state, (state) => [badge(state, state === "waiting" ? "waiting for workers" : state)]);
    render();
  } catch (error) {
    if (error.status === 401) {
      drawn.clear();
      return askForToken();
    }
    byId("board").classList.add("stale");
    draw("state", error.status ? error.message : "not answering", (cause) => [badge("down", cause)]);
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(poll, POLL_MS);
}

for (const legend of document.querySelectorAll(".legend")) {
  legend.append(...SOURCES.map((source) => element("span", source, source)));
}
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", byId("token").value);
  byId("token").value = "";
  poll();
});
byId("only-trouble").addEventListener("change", render);
addEventListener("resize", render);
document.addEventListener("visibilitychange", () => document.hidden || poll());
poll();
