// Polls the server's status, has each part of the page draw it, and asks for the admin token.

import { showMisses } from "./advice.js";
import { get, poll, refresh, session, signIn } from "./api.js";
import { showChat } from "./chat.js";
import { badge, byId, draw, element } from "./dom.js";
import { showFigures } from "./figures.js";
import { showFleet } from "./fleet.js";
import { plotFirstToken, plotHitRate } from "./plots.js";
import { forgetAll, recall } from "./storage.js";
import { SOURCES, count, counted, duration, listed } from "./text.js";
import { showRecent, showRunning } from "./turns.js";

const POLL_MS = 1000;
const FETCHED_TURNS = 300;

let latest = null;

function render() {
  if (!latest) return;
  const { status, running, turns } = latest;
  const { traffic } = status;
  const span = Math.min(status.uptime_s, status.time - traffic.start);
  draw(byId("about"), listed(`last ${duration(span)}`, `up ${duration(status.uptime_s)}`, `v${status.version}`));
  draw(byId("load"), `${counted(status.open_requests, "request")} open, ${count(status.queued)} queued`);
  showFigures(status);
  showFleet(status);
  showRunning(running);
  showChat(status, turns);
  showMisses(traffic.misses);
  showRecent(turns);
  plotHitRate(byId("hit-rate"), traffic);
  plotFirstToken(byId("first-token"), traffic);
}

function showBoard(isShown) {
  byId("board").hidden = byId("sections").hidden = byId("about").hidden = !isShown;
  byId("sign-in").hidden = isShown;
  byId("sign-out").hidden = !recall("token");
}

session.ontokenneeded = (wasOffered) => {
  draw(byId("refusal"), wasOffered ? "That token is wrong." : "");
  draw(byId("state"));
  showBoard(false);
  byId("token").focus();
};

poll(POLL_MS, async () => {
  try {
    const paths = ["status", "turns/running", `turns?limit=${FETCHED_TURNS}`];
    const [status, running, recent] = await Promise.all(paths.map(get));
    latest = { status, running: running.turns, turns: recent.turns.sort((a, b) => b.time - a.time) };
  } catch (error) {
    byId("board").classList.add("stale");
    if (!session.isLocked) draw(byId("state"), badge("down", error.status ? error.message : "not answering"));
    return;
  }
  if (session.isLocked) return;
  const { state } = latest.status;
  showBoard(true);
  byId("board").classList.remove("stale");
  draw(byId("state"), badge(state, state === "waiting" ? "waiting for workers" : state));
  render();
});

for (const legend of document.querySelectorAll(".legend")) {
  legend.append(...SOURCES.map((source) => element("span", source, source)));
}
byId("sign-in").addEventListener("submit", (event) => {
  event.preventDefault();
  signIn(byId("token").value.trim());
  byId("token").value = "";
});
byId("sign-out").addEventListener("click", () => {
  forgetAll();
  location.reload();
});
byId("only-trouble").addEventListener("change", render);
byId("model-filter").addEventListener("input", render);
addEventListener("resize", render);
refresh();
