// The theme, menus, keys, ticks, local times and the charts' readouts. Pages work without any script.
"use strict";

const root = document.documentElement;
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

// This runs before the first paint, so the wrong theme never flashes.
root.dataset.theme = localStorage.getItem("litequeue-theme") ?? "";

function switchTheme() {
  const dark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  localStorage.setItem("litequeue-theme", root.dataset.theme);
}

function closeMenus(except) {
  for (const menu of all(".menu[open]")) {
    if (!menu.contains(except)) menu.open = false;
  }
}

// The forms of the macro `clock`.
const MINUTE = { hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
const CLOCKS = {
  date: new Intl.DateTimeFormat("en-US", { ...MINUTE, second: "2-digit", month: "short", day: "2-digit" }),
  second: new Intl.DateTimeFormat("en-US", { ...MINUTE, second: "2-digit" }),
  minute: new Intl.DateTimeFormat("en-US", MINUTE),
  zone: new Intl.DateTimeFormat("en-US", { ...MINUTE, timeZoneName: "short" }),
};

// The server writes times in UTC, as it cannot know the viewer's zone.
function showLocalTimes(page) {
  for (const time of page.querySelectorAll("time")) {
    const at = new Date(time.dateTime);
    if (time.dataset.form) time.textContent = CLOCKS[time.dataset.form].format(at);
    else time.title = `${CLOCKS.date.format(at)}\n${time.title}`;
  }
  for (const column of page.querySelectorAll("figure [data-at]")) {
    const local = CLOCKS.zone.format(new Date(column.dataset.at));
    column.setAttribute("aria-label", column.getAttribute("aria-label").replace(/^\S+ UTC/, local));
  }
}

// A link inside `data-stay` leads to another view of the same page, so the scroll and the focus go along.
function notePlace(link) {
  const place = { url: link.href, index: all("[data-stay] a").indexOf(link), top: scrollY };
  sessionStorage.setItem("litequeue-place", JSON.stringify(place));
}

function returnToPlace() {
  const place = JSON.parse(sessionStorage.getItem("litequeue-place"));
  sessionStorage.removeItem("litequeue-place");
  if (place?.url !== location.href) return;
  all("[data-stay] a")[place.index]?.focus({ preventScroll: true });
  scrollTo(0, place.top);
}

// Back may bring a whole page out of the browser's memory, with what was typed or opened to leave it.
addEventListener("pageshow", ({ persisted }) => {
  if (!persisted) return;
  for (const box of all("[type=search]")) box.value = box.defaultValue;
  closeMenus(null);
  one("#dialog")?.close();
  one("#flashes")?.replaceChildren();
});

let pointedAt = null;
// A finger cannot point without pressing. So a tap only reads a column, and the readout opens it.
let byTouch = false;

function point({ target, pointerType, clientX }) {
  const chart = target.closest("figure svg");
  byTouch = pointerType === "touch";
  // Its way to the readout must not clear that.
  if (byTouch && target.closest("output")) return;
  pointedAt = target;
  if (byTouch && chart) {
    // A finger that slides keeps its first target.
    const columns = [...chart.querySelectorAll("a")];
    pointedAt = columns.findLast((each) => each.getBoundingClientRect().left <= clientX) ?? columns[0];
  }
  readCharts();
}

function readCharts() {
  for (const figure of all("figure")) {
    const chosen = [pointedAt, document.activeElement].map((each) => each?.closest("figure svg a"));
    const column = chosen.find((each) => figure.contains(each ?? null));
    const [readout, url] = [figure.querySelector("output a"), column?.getAttribute("href")];
    readout.textContent = column?.getAttribute("aria-label") ?? "";
    if (byTouch && url) readout.href = url;
    else readout.removeAttribute("href");
  }
}

function moveInChart(event) {
  const columns = [...event.target.closest("figure").querySelectorAll("svg a")];
  const at = columns.indexOf(event.target);
  const next = at < 0 ? columns.length - 1 : at + (event.key === "ArrowLeft" ? -1 : 1);
  const index = { ArrowLeft: next, ArrowRight: next, Home: 0, End: columns.length - 1 }[event.key];
  if (index === undefined) return;
  event.preventDefault();
  pointedAt = null;
  byTouch = false;
  columns[index]?.focus();
}

document.addEventListener("DOMContentLoaded", () => {
  if (!one("#theme")) return;
  one("#theme").hidden = false;
  one("#theme").addEventListener("click", switchTheme);
  showLocalTimes(document);
  returnToPlace();
  document.addEventListener("click", (event) => {
    closeMenus(event.target);
    if (byTouch && event.target.closest("figure svg")) event.preventDefault();
    const link = event.target.closest("[data-stay] a");
    if (link) notePlace(link);
  });
  document.addEventListener("focusin", readCharts);
  document.addEventListener("pointerover", point);
  document.addEventListener("pointermove", (event) => event.pointerType === "touch" && point(event));
  document.addEventListener("change", ({ target }) => {
    if (target.id === "tick-all") for (const box of all(".tick input")) box.checked = target.checked;
  });
  document.addEventListener("keydown", (event) => {
    if (event.key === "Escape") {
      one(".menu[open] summary")?.focus();
      closeMenus(null);
    } else if (event.key === "/" && !event.target.matches("input, textarea")) {
      event.preventDefault();
      one("#find").focus();
    } else if (event.target.closest("figure")) {
      moveInChart(event);
    }
  });
  const tab = one(".tabs [aria-current]");
  tab?.parentNode.scrollTo(tab.offsetLeft - 100, 0);
});
