// Calls to the admin API, and the polls that repeat them.

import { keep, recall } from "./storage.js";

const ANSWER_MS = 10_000;

// `ontokenneeded` learns whether a token had been offered.
export const session = { isLocked: false, ontokenneeded: null };
const polls = [];

async function refusal(response) {
  // A reverse proxy's error is not JSON.
  const error = (await response.json().catch(() => null))?.error;
  const message = error?.message ?? `HTTP ${response.status}`;
  return Object.assign(new Error(message), { status: response.status, code: error?.code });
}

// A `body` makes it a POST. It throws an error with `status` and `code` if the server refuses.
export async function call(path, { body, headers, signal = AbortSignal.timeout(ANSWER_MS) } = {}) {
  const token = recall("token");
  const response = await fetch(`api/${path}`, {
    method: body ? "POST" : "GET",
    body: JSON.stringify(body),
    headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }), ...headers },
    signal,
  }).catch(() => {
    throw new Error("warmline is not answering");
  });
  if (response.ok) return response;
  const error = await refusal(response);
  if (error.code === "invalid_admin_token" && !session.isLocked && token === recall("token")) {
    session.isLocked = true;
    keep("token", "");
    session.ontokenneeded(Boolean(token));
  }
  throw error;
}

export const get = async (path) => (await call(path)).json();

// Runs `job` again and again while the page is visible and signed in, never twice at once. Calling the result runs it
// without waiting for the interval.
export function poll(intervalMs, job) {
  let timer = null;
  let isRunning = false;
  let isDue = false;
  async function run() {
    clearTimeout(timer);
    isDue = isRunning;
    if (isRunning || document.hidden || session.isLocked) return;
    isRunning = true;
    try {
      await job();
    } finally {
      isRunning = false;
      timer = setTimeout(run, isDue ? 0 : intervalMs);
    }
  }
  polls.push(run);
  return run;
}

export function refresh() {
  for (const run of polls) run();
}

export function signIn(token) {
  keep("token", token);
  session.isLocked = false;
  refresh();
}

document.addEventListener("visibilitychange", refresh);
