// Why turns missed the cache, and what `warmline doctor` advises.

import { get, poll } from "./api.js";
import { byId, draw, element, keyed, meter, quiet } from "./dom.js";
import { count, counted, listed, program, uncoloured } from "./text.js";
import { excerptBox } from "./turns.js";

const POLL_MS = 10_000; // a diagnosis reads all recent turns

function missRow(miss, _, all) {
  const head = element("span", "miss-head", element("code", "", miss.reason), element("b", "", count(miss.turns)));
  const row = element("div", "miss", head, meter(["missed", miss.turns / all[0].turns]), quiet(miss.meaning));
  return keyed(miss.reason, row);
}

export const showMisses = (misses) => draw(byId("misses"), ...(misses.length ? misses.map(missRow) : [quiet("None.")]));

function causeRow(cause) {
  const { example } = cause;
  const cost = `${counted(cause.lost_tokens, "token")} lost in ${counted(cause.turns, "turn")}`;
  const about = quiet(listed(cause.model, program(example.user_agent), cost));
  const row = element(
    "div",
    "cause",
    element("span", "heading", element("code", "missed", cause.reason), about),
    cause.meaning ? quiet(cause.meaning) : null,
    element("p", "cure", cause.cure),
    cause.config ? element("pre", "config", cause.config) : null,
    cause.flags ? element("pre", "config", cause.flags) : null,
    cause.effect ? element("p", "quiet", `What it changes: ${cause.effect}`) : null,
    example.excerpt ? excerptBox(example.excerpt) : null,
    quiet("Example: ", element("code", "id", `warmline explain ${example.id}`)),
  );
  return keyed([cause.model, cause.reason, cause.cure, cause.config], row);
}

function advice({ turns, causes, notes }) {
  const verdict = turns ? `No miss in the last ${counted(turns, "turn")}.` : "No turn has been served yet.";
  const rows = causes.length ? causes.map(causeRow) : [quiet(verdict)];
  return [...rows, ...notes.map((note) => element("p", "cause", uncoloured(note)))];
}

poll(POLL_MS, async () => {
  const rows = await get("doctor").then(advice, (error) => [quiet(`There is no advice now: ${error.message}.`)]);
  draw(byId("advice"), ...rows);
});
