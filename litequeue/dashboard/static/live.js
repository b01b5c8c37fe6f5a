// Refreshes the page, and says how old its data is.
"use strict";

const INTERVAL = 2000;
// Data that is older than this is not called live.
const FRESH = 6000;
const GIVE_UP = 30_000;

let paused = false;
let failed = false;
// By the wall clock, which goes on while the machine sleeps.
let shownAt = Date.now();
// The refresh that is under way.
let asking = null;
let posting = false;
// When the server was first asked since it last answered. It outlasts a refresh that is dropped.
let silentSince = null;
let timer;

// A log rests at its end, where `scrollTop` is 0. Further up, new lines would move what is being read.
const inUse = () => one(".menu[open]") || !getSelection().isCollapsed || one(".log")?.scrollTop < -1;

async function fetchPage(url, options) {
  silentSince ??= Date.now();
  const response = await fetch(url, options);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  silentSince = null;
  showLocalTimes(fresh);
  return [response, fresh];
}

function liveness() {
  if (paused) return "Paused";
  if (failed) return "Offline";
  if ((asking || posting) && silentSince && Date.now() - silentSince > FRESH / 2) return "No answer";
  if (inUse() || one(HELD)) return "Held";
  return Date.now() - shownAt > FRESH ? "Delayed" : "Live";
}

function showLiveness() {
  const seconds = Math.max(0, Math.floor((Date.now() - shownAt) / 1000));
  one("#live").textContent = root.dataset.status = liveness();
  one("#age").textContent = `${seconds < 120 ? `${seconds} s` : `${Math.floor(seconds / 60)} min`} old`;
}

// `askedAt` is when the request began, as the data may be from any moment since.
function showPage(fresh, askedAt, hold) {
  if (!(hold && one(HELD))) shownAt = askedAt;
  failed = false;
  morphPage(fresh, hold);
}

async function refresh() {
  if (paused || document.hidden) return;
  if (inUse()) return schedule(INTERVAL / 4);
  const own = (asking = { since: Date.now(), control: new AbortController() });
  const limit = setTimeout(() => own.control.abort(), GIVE_UP);
  let fresh = null;
  try {
    const options = { headers: { "X-Refresh": "1" }, signal: own.control.signal };
    const [response, page] = await fetchPage(location.href, options);
    // The session has ended, and ours or the site's own sign-in page says so.
    // That waits for an open form, so that its text can still be copied.
    if ((response.status === 401 || response.redirected) && !one("#dialog[open] .fields")) return location.reload();
    fresh = page;
  } catch {
    // It shows as "Offline", below.
  }
  clearTimeout(limit);
  if (asking !== own) return;
  failed = !fresh?.getElementById("sections");
  if (!failed && !inUse()) showPage(fresh, own.since, true);
  // A slow server is asked less often, so that watching takes a small share of its time.
  const rest = failed ? 0 : 15 * (Date.now() - own.since);
  schedule(Math.min(Math.max(INTERVAL, rest), 10 * INTERVAL));
}

// An answer that is still on its way is dropped, as it may be older than what is shown next.
function stopRefreshing() {
  clearTimeout(timer);
  // One that is dropped in good time is no sign of trouble.
  if (!posting && Date.now() - silentSince <= FRESH / 2) silentSince = null;
  asking?.control.abort();
  asking = null;
}

function schedule(delay) {
  stopRefreshing();
  timer = setTimeout(refresh, delay);
  showLiveness();
}

document.addEventListener("DOMContentLoaded", () => {
  if (!one("#live")) return;
  one("#live").hidden = false;
  one("#live").addEventListener("click", () => {
    paused = !paused;
    schedule(0);
  });
  document.addEventListener("visibilitychange", () => schedule(0));
  setInterval(showLiveness, 500);
  schedule(INTERVAL);
});
