// Brings a page up to date by changing only what differs, so that scrolling, focus, typed text and
// opened tracebacks stay as they are.
"use strict";

// A form is known by what it does, so a button is never turned into one that does something else.
const identity = (node) => `${node.nodeName} ${node.id ?? ""} ${node.getAttribute?.("action") ?? ""}`;

// Rows must not move while they are ticked, or under the pointer or the keyboard.
// On a touch screen, `:hover` stays where the last tap was.
const POINTED = matchMedia("(hover: none)").matches ? ":focus-visible" : ":hover, :focus-visible";
const HELD = `[data-hold]:has(:is(a, button, input):is(${POINTED}), :checked)`;
// These rows stay live meanwhile, to show what their buttons have done, but keep their places.
const IN_ORDER = `[data-keep-order] tbody:has(:is(a, button):is(${POINTED}))`;

// The attributes that belong to the visitor or to these scripts, and not to the server.
const OURS = ["open", "tabindex", "aria-disabled"];

// With `hold`, it leaves the parts that are in use as they are.
function morph(old, fresh, hold) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (old.matches("output") || (hold && old.matches(HELD))) return;
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OURS.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  const spare = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((node) => {
    const index = spare.findIndex((each) => identity(each) === identity(node));
    return [index < 0 ? null : spare.splice(index, 1)[0], node];
  });
  if (old.matches(IN_ORDER)) {
    const before = [...old.childNodes];
    const place = ([kept]) => (kept ? before.indexOf(kept) : before.length);
    pairs.sort((first, second) => place(first) - place(second));
  }
  for (const node of spare) node.remove();
  // Moving an element drops its focus, so whatever stands in its way is moved instead.
  let next = old.firstChild;
  for (const [kept, node] of pairs) {
    if (kept?.contains(document.activeElement)) next = kept;
    if (kept && kept === next) next = next.nextSibling;
    else old.insertBefore(kept ?? node, next);
    if (kept) morph(kept, node, hold);
  }
}

// If `change` removes the focused element, the focus goes to the next row or to what was around
// it. It never goes to another button, where a second Enter would act.
function keepFocus(change) {
  const focused = document.activeElement;
  const near = [focused.closest("tr")?.nextElementSibling];
  for (let node = focused.parentElement; node; node = node.parentElement) near.push(node);
  change();
  if (focused.isConnected) return;
  const heir = near.find((node) => node?.isConnected);
  heir.tabIndex = -1;
  heir.focus({ preventScroll: true });
}

// A click that was already on its way must not hit a button that has just come, or just moved.
const SETTLING = 600;
const settling = new WeakMap();

function settle(button) {
  button.ariaDisabled = "true";
  clearTimeout(settling.get(button));
  settling.set(button, setTimeout(() => (button.ariaDisabled = null), SETTLING));
}

function morphPage(fresh, hold) {
  const place = (button) => button.getBoundingClientRect();
  const before = new Map(all("main button").map((button) => [button, place(button)]));
  keepFocus(() => {
    for (const region of all("[data-live]")) morph(region, fresh.getElementById(region.id), hold);
  });
  for (const button of all("main button")) {
    const [was, now] = [before.get(button), place(button)];
    if (!was || Math.hypot(was.x - now.x, was.y - now.y) > 8) settle(button);
  }
  document.title = fresh.title;
  readCharts();
}
