// The two plots, drawn as SVG at the size of their box.

import { draw, withAttributes } from "./dom.js";
import { SOURCES, clock, count, counted, duration, percent } from "./text.js";

const MARGIN = { left: 52, right: 4, top: 10, bottom: 22 };

function shape(tag, attributes, ...children) {
  const node = withAttributes(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes);
  node.append(...children);
  return node;
}

// `ticks` are pairs of a share of the height and a label. `x` takes the index of a step, and `y` such a share.
function frame(box, traffic, label, ticks) {
  const { clientWidth: width, clientHeight: height } = box;
  const steps = traffic.series.length;
  const step = (width - MARGIN.left - MARGIN.right) / steps;
  const x = (index) => MARGIN.left + index * step;
  const y = (share) => height - MARGIN.bottom - share * (height - MARGIN.top - MARGIN.bottom);
  const svg = shape("svg", { width, height, role: "img", "aria-label": label });
  for (const [share, text] of ticks) {
    svg.append(
      shape("line", { class: "rule", x1: x(0), x2: x(steps), y1: y(share), y2: y(share) }),
      shape("text", { x: x(0) - 8, y: y(share) + 4, "text-anchor": "end" }, text),
    );
  }
  for (const [index, anchor] of [[0, "start"], [steps / 2, "middle"], [steps, "end"]]) {
    const time = clock(traffic.start + index * traffic.step_s);
    svg.append(shape("text", { x: x(index), y: height - 4, "text-anchor": anchor }, time));
  }
  return { svg, step, x, y };
}

export function plotHitRate(box, traffic) {
  const ticks = [0, 0.25, 0.5, 0.75, 1].map((share) => [share, `${100 * share}%`]);
  const { svg, step, x, y } = frame(box, traffic, "Share of prompt tokens reused, over time", ticks);
  traffic.series.forEach((point, index) => {
    if (!point.prompt_tokens) return;
    const tip = `${percent(point.saved_tokens, point.prompt_tokens)} of ${count(point.prompt_tokens)} tokens`;
    const bar = shape("g", {}, shape("title", {}, tip));
    let below = 0;
    for (const source of SOURCES) {
      // All that was prefilled counts as cold, whichever turn it was in.
      const share = source === "cold" ? 1 - below : (point.sources[source]?.saved_tokens ?? 0) / point.prompt_tokens;
      if (share <= 0) continue;
      const place = { x: x(index + 0.1), width: 0.8 * step, y: y(below + share), height: y(0) - y(share) };
      bar.append(shape("rect", { class: source, rx: 1, ...place }));
      below += share;
    }
    svg.append(bar);
  });
  draw(box, svg);
}

export function plotFirstToken(box, traffic) {
  const decade = (source) => Math.log10(Math.max(0.1, source.first_token_ms));
  const decades = traffic.series.flatMap((point) => Object.values(point.sources).map(decade));
  const low = decades.length ? Math.floor(Math.min(...decades)) : 1;
  const span = Math.max(2, Math.ceil(Math.max(low, ...decades)) - low);
  const ticks = Array.from({ length: span + 1 }, (_, i) => [i / span, duration(10 ** (low + i) / 1000)]);
  const { svg, x, y } = frame(box, traffic, "Median time to the first token by cache source, over time", ticks);
  traffic.series.forEach((point, index) => {
    for (const [name, source] of Object.entries(point.sources)) {
      const tip = `${name}: ${duration(source.first_token_ms / 1000)} over ${counted(source.turns, "turn")}`;
      const place = { cx: x(index + 0.5), cy: y((decade(source) - low) / span) };
      svg.append(shape("circle", { class: name, r: 3.5, ...place }, shape("title", {}, tip)));
    }
  });
  draw(box, svg);
}
