// Keeps a page up to date, and adds the theme switch and the keys. Pages work without it.
"use strict";

const root = document.documentElement;
const one = (selector) => document.querySelector(selector);

// This runs before the first paint, so the wrong theme never flashes.
root.dataset.theme = localStorage.getItem("litequeue-theme") ?? "";

function switchTheme() {
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("litequeue-theme", root.dataset.theme);
}

// Changes only what differs, so that focus, scrolling and opened tracebacks stay as they are.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  // Rows must not move under the pointer or the keyboard, or a click could hit another job.
  if (old.matches("[data-hold]:has(:focus-visible), [data-hold]:has(a:hover, button:hover)")) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const kind = (node) => `${node.nodeName} ${node.id ?? ""}`;
  const spare = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((node) => {
    const index = spare.findIndex((each) => kind(each) === kind(node));
    return [index < 0 ? null : spare.splice(index, 1)[0], node];
  });
  for (const node of spare) node.remove();
  // Moving an element drops its focus, so whatever stands in its way is moved instead.
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept?.contains(document.activeElement)) next = kept;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node);
  }
}

const INTERVAL = 2000;
let paused = false;
let timer;

function show(status) {
  one("#live").textContent = one("#live").dataset.status = paused ? "Paused" : status;
}

const inUse = () => one(".menu[open], :popover-open") || !getSelection().isCollapsed;

async function refresh() {
  if (paused || document.hidden) return;
  const began = performance.now();
  try {
    if (!inUse()) await update();
  } catch {
    show("Offline");
  }
  // A slow server is asked less often, so that watching takes a small share of its time.
  schedule(Math.min(Math.max(INTERVAL, 30 * (performance.now() - began)), 5 * INTERVAL));
}

async function update() {
  const response = await fetch(location.href, { headers: { "X-Refresh": "1" } });
  // The session has ended or the job is gone, and the server has a page that says so.
  if (response.status === 401 || response.status === 404) return location.reload();
  if (!response.ok) return show("Offline");
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  if (paused || inUse()) return;
  for (const region of document.querySelectorAll("[data-live]")) {
    morph(region, fresh.getElementById(region.id));
  }
  show("Live");
}

function schedule(delay) {
  clearTimeout(timer);
  timer = setTimeout(refresh, delay);
}

function closeMenus(except) {
  for (const menu of document.querySelectorAll(".menu[open]")) {
    if (!menu.contains(except)) menu.open = false;
  }
}

document.addEventListener("DOMContentLoaded", () => {
  if (!one("#live")) return;
  one("#live").hidden = one("#theme").hidden = false;
  one("#theme").addEventListener("click", switchTheme);
  one("#live").addEventListener("click", () => {
    paused = !paused;
    show("Live");
    schedule(0);
  });
  document.addEventListener("visibilitychange", () => schedule(0));
  document.addEventListener("click", (event) => closeMenus(event.target));
  document.addEventListener("pointerover", ({ target }) => {
    for (const output of document.querySelectorAll("figure output")) {
      output.textContent = output.closest("figure").contains(target) ? target.dataset.label ?? "" : "";
    }
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      one(".menu[open] summary")?.focus();
      closeMenus(null);
    } else if (event.key === "/" && !event.target.matches("input")) {
      event.preventDefault();
      one("#find").focus();
    }
  });
  one(".tabs")?.scrollTo(one(".tabs [aria-current]").offsetLeft - 100, 0);
  show("Live");
  schedule(INTERVAL);
});
