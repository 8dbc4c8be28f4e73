// The four figures at the top.

import { byId, draw, element, meter, quiet } from "./dom.js";
import { SOURCES, bytes, compact, count, counted, duration, listed, percent } from "./text.js";

function figure(label, value, ...rest) {
  return element("div", "card figure", quiet(label), element("b", "", value), ...rest);
}

function figures({ traffic, snapshots, index }) {
  const { live, cold } = traffic.sources;
  const turns = Object.values(traffic.sources).reduce((sum, source) => sum + source.turns, 0);
  const reuse = SOURCES.map((name) => [name, traffic.sources[name]?.saved_tokens / traffic.prompt_tokens]);
  const answered = SOURCES.map((name) => [name, traffic.sources[name]?.turns / turns]);
  const missed = traffic.misses.reduce((sum, miss) => sum + miss.turns, 0);
  const cancelled = traffic.cancelled ? `, ${count(traffic.cancelled)} cancelled` : "";
  const stored = `${counted(snapshots.count, "file")}, ${bytes(snapshots.max_bytes)} allowed`;
  const longer = Math.max(live?.first_token_ms ?? 0, cold?.first_token_ms ?? 0);
  return [
    figure(
      "Hit rate",
      percent(traffic.saved_tokens, traffic.prompt_tokens),
      meter(...reuse),
      quiet(`${compact(traffic.saved_tokens)} tokens, ${duration(traffic.saved_s)} of prefill saved`),
    ),
    figure(
      "First token, live",
      duration(live?.first_token_ms / 1000),
      meter(["live", live?.first_token_ms / longer]),
      quiet(cold ? `against ${duration(cold.first_token_ms / 1000)} when cold` : "no cold turns to compare"),
    ),
    figure(
      "Turns",
      count(turns),
      meter(...answered),
      quiet(`${count(missed)} missed, ${counted(traffic.errors, "error")}${cancelled}`),
    ),
    figure(
      "Snapshots",
      snapshots.enabled ? bytes(snapshots.bytes) : "off",
      meter(["snapshot", snapshots.bytes / snapshots.max_bytes]),
      quiet(listed(stored, `index ${bytes(index.bytes)}`)),
    ),
  ];
}

export const showFigures = (status) => draw(byId("figures"), ...figures(status));
