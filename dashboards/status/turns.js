// The turns that are running, and the table of those that have ended.

import { badge, byId, draw, element, keyed, meter, quiet, titled, withAttributes } from "./dom.js";
import { clock, count, counted, duration, listed, program, speed } from "./text.js";

const SHOWN_TURNS = 50;
const COLUMNS = 12;
const CANCELLED = 499;
const SHORTEST_TIMED_MS = 50; // a reply that ends sooner after its first token may have come in one piece
const WAITS = {
  loading: "waits for its model to load",
  queued: "waits for a worker",
  restoring: "restores its conversation",
  prefill: "reads its prompt",
  running: "waits for a reply that comes in one piece",
};

// `done` counts the tokens of the prompt that are cached or read, if that is known.
function progress(turn) {
  const { phase, prompt_tokens: prompt, cached_tokens: cached } = turn;
  const rate = turn.tokens_per_second && `${speed(turn.tokens_per_second)} tokens/s`;
  const reuse = cached != null && `${count(cached)} cached`;
  const read = prompt && `prompt of ${count(prompt)}`;
  if (phase === "decoding") {
    const reply = turn.completion_tokens != null && counted(turn.completion_tokens, "token");
    return { done: prompt, text: listed(reply, rate, read, reuse) };
  }
  if (phase !== "prefill" || !prompt || turn.prefilled_tokens == null) return { text: listed(WAITS[phase], read) };
  const done = Math.min(prompt, (cached ?? 0) + turn.prefilled_tokens);
  return { done, text: listed(`${count(done)} of ${count(prompt)} tokens`, reuse, rate) };
}

function runningRow(turn) {
  const { done, text } = progress(turn);
  const { prompt_tokens: prompt, cached_tokens: cached } = turn;
  const read = [cached == null ? "empty" : "cold", Math.max(0, done - (cached ?? 0)) / prompt];
  const bar = withAttributes(meter(["live", cached / prompt], read), {
    role: "progressbar",
    "aria-label": "Prompt read",
    "aria-valuenow": done ? Math.floor((100 * done) / prompt) : null,
  });
  const client = titled(quiet(listed(program(turn.agent), turn.tenant, turn.client)), turn.agent);
  const model = titled(element("b", "", turn.model ?? "–"), listed(turn.route, turn.worker, turn.id));
  const head = element("span", "heading", model, badge(turn.phase), client);
  const time = quiet(duration(turn.elapsed_ms / 1000));
  return keyed(turn.id, element("div", "turn", head, time, bar, element("span", "progress", text)));
}

export function showRunning(turns) {
  draw(byId("running"), ...(turns.length ? turns.map(runningRow) : [quiet("No turn is running.")]));
}

// Tokens a second after the first, of a turn that has ended, or null.
export function decodeRate({ completion_tokens: tokens, first_token_ms: first, total_ms: total }) {
  return tokens > 1 && total - first >= SHORTEST_TIMED_MS ? (1000 * (tokens - 1)) / (total - first) : null;
}

function trouble(turn) {
  if (turn.error) return [titled(element("code", "failed", `${turn.status} ${turn.error}`), turn.path)];
  const miss = turn.miss ? [element("code", "missed", turn.miss), quiet(` at message ${turn.miss_message} `)] : [];
  return turn.status === CANCELLED ? [...miss, quiet("cancelled")] : miss;
}

function turnRow(turn) {
  const cell = (className, ...content) => element("td", className, ...content);
  const known = turn.saved_tokens != null && turn.prompt_tokens;
  const share = turn.saved_tokens / turn.prompt_tokens;
  const rate = decodeRate(turn);
  const client = listed(program(turn.user_agent), turn.tenant) || (turn.client ?? "–");
  return element(
    "tr",
    "",
    cell("quiet", clock(turn.time)),
    titled(cell("name", turn.model ?? "–"), turn.model),
    cell("", turn.cache ? badge(turn.cache) : "–"),
    known ? cell("reused", meter([turn.cache, share]), `${Math.floor(100 * share)}%`) : cell("quiet", "unknown"),
    cell("number", count(turn.prompt_tokens)),
    cell("number", count(turn.completion_tokens)),
    cell("number", duration(turn.first_token_ms / 1000)),
    cell("number", rate ? speed(rate) : "–"),
    cell("", ...trouble(turn)),
    titled(cell("name", client), listed(turn.user_agent, turn.client)),
    titled(cell("name", turn.worker ?? "–", turn.slot == null ? null : quiet(` #${turn.slot}`)), turn.worker),
    cell("request", titled(element("code", "id", turn.id), `warmline explain ${turn.id}`)),
  );
}

// The text before and after a change that caused a miss.
export function excerptBox(excerpt) {
  const side = (label, name) => {
    const start = `${excerpt.starts_earlier ? "…" : ""}${excerpt.before}`;
    const rest = element("mark", "", excerpt[name], excerpt[`${name}_goes_on`] ? "…" : "");
    return [quiet(label), element("code", name, start, rest)];
  };
  const sides = element("div", "excerpt", ...side("before", "earlier"), ...side("now", "later"));
  return element("div", "", quiet(`It differs in ${excerpt.where}:`), sides);
}

const wideRow = (content) => element("tr", "", withAttributes(element("td", "", content), { colspan: COLUMNS }));

export function showRecent(turns) {
  const wanted = turns.filter((turn) => !byId("only-trouble").checked || turn.miss || turn.error);
  const rows = wanted.slice(0, SHOWN_TURNS).flatMap((turn) => {
    const own = turn.excerpt ? [turnRow(turn), wideRow(excerptBox(turn.excerpt))] : [turnRow(turn)];
    return own.map((row) => keyed(turn.id, row));
  });
  draw(byId("turns"), ...(rows.length ? rows : [wideRow(quiet("None yet."))]));
}
