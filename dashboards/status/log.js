// Follows the log of one model's engines.

import { get, poll, refresh } from "./api.js";
import { Follower, byId, draw, element, onPress } from "./dom.js";
import { keep, recall } from "./storage.js";
import { listed, uncoloured } from "./text.js";

const POLL_MS = 1000;
const KEPT_LINES = 2000;
const ERROR = /\b(error|failed|fatal|out of memory)\b|^[\d.]+ E /i;

const box = byId("log");
const follower = new Follower(box);
let followed = { model: recall("log") ?? "" }; // also has the `cursor` and the `failure` of the last call
let opener = null;

export const followedModel = () => followed.model;

// Shows what a terminal would: no colour codes, and only the last state of a progress bar.
const plain = (line) => uncoloured(line).trimEnd().split("\r").pop();

function applyFilter(rows) {
  const wanted = byId("log-filter").value.toLowerCase();
  for (const row of rows) row.hidden = !row.textContent.toLowerCase().includes(wanted);
}

function showState() {
  byId("log-card").hidden = !followed.model;
  const state = follower.follows ? "following" : "scroll to the end to follow";
  const lack = box.firstChild ? "no line matches" : "no output yet";
  const isBlank = followed.cursor != null && !box.querySelector(":scope > :not([hidden])");
  draw(byId("log-state"), listed(followed.model, followed.failure ?? (isBlank ? lack : state)));
}

function append(logs) {
  const rows = logs.flatMap(({ worker, lines }) =>
    lines.slice(-KEPT_LINES).map(plain).map((line) => {
      const source = logs.length > 1 ? element("span", "source", `${worker} `) : null;
      return element("div", ERROR.test(line) ? "failed" : "", source, line);
    }),
  );
  applyFilter(rows);
  follower.after(() => {
    if (followed.cursor == null) box.replaceChildren();
    for (const row of rows) box.append(row);
    while (box.childElementCount > KEPT_LINES) box.firstChild.remove();
  });
}

poll(POLL_MS, async () => {
  const asked = followed;
  if (!asked.model) return;
  const query = new URLSearchParams({ lines: KEPT_LINES, ...(asked.cursor != null && { after: asked.cursor }) });
  try {
    const { logs, cursor } = await get(`models/${encodeURIComponent(asked.model)}/logs?${query}`);
    if (asked !== followed) return;
    append(logs);
    Object.assign(asked, { cursor, failure: null });
  } catch (error) {
    asked.failure = error.message;
    if (error.status) asked.cursor = null; // the refusal may be of the cursor, so start again
  }
  showState();
});

// An empty `model` closes the log, and the focus then returns to the button that opened it.
export function followLog(model, button = opener) {
  followed = { model };
  opener = button;
  keep("log", model);
  box.replaceChildren();
  showState();
  (model ? box : opener)?.focus();
  refresh();
}

box.addEventListener("scroll", showState);
byId("log-filter").addEventListener("input", () => {
  applyFilter(box.children);
  follower.toEnd();
  showState();
});
byId("log-card").addEventListener("keydown", (event) => {
  // In the filter, Escape first clears the text.
  if (event.key === "Escape" && !event.target.value) followLog("");
});
onPress(byId("log-close"), () => followLog(""));
showState();
