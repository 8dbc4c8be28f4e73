// The wording of values.

export const SOURCES = ["live", "snapshot", "prefix", "cold"];

export const count = (n) => (n == null ? "–" : n.toLocaleString("en-US"));
export const counted = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const compact = (n) => n.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });
export const percent = (part, whole) => (whole ? `${((100 * part) / whole).toFixed(1)}%` : "–");
export const clock = (unix) => new Date(unix * 1000).toLocaleTimeString("en-GB");

export const speed = (rate) => (rate < 100 ? rate.toFixed(1) : count(Math.round(rate)));
export const listed = (...facts) => facts.filter(Boolean).join(" · ");
export const uncoloured = (text) => text.replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "");
export const otherNames = (model) => [...new Set([...model.aliases, ...(model.presets ?? [])])];

// "claude-cli/2.1.0 (external, cli)" gives "claude-cli", and every browser claims to be Mozilla.
export const program = (userAgent = "") => userAgent.split(/[/ ]/)[0].replace(/^Mozilla$/, "browser");

export function bytes(n) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const unit = Math.min(units.length - 1, Math.floor(Math.log2(Math.max(1, n)) / 10));
  return `${Number((n / 1024 ** unit).toFixed(1))} ${units[unit]}`;
}

export function duration(seconds) {
  if (seconds == null || Number.isNaN(seconds)) return "–";
  const [size, unit] =
    seconds < 1 ? [1e-3, "ms"] : seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : [3600, "h"];
  const value = Math.max(0, seconds) / size;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${unit}`;
}
