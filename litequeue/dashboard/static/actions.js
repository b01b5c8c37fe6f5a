// Posts a form without leaving the page, once, and shows a question in a modal dialog.
"use strict";

function tell(message) {
  const flash = Object.assign(document.createElement("p"), { className: "flash refused" });
  flash.textContent = message;
  one("#flashes").replaceChildren(flash);
}

function ask(question) {
  one("#dialog").replaceChildren(question);
  if (!one("#dialog").open) one("#dialog").showModal();
  // A question begins at its way out, and a form at its first box.
  const box = one("#dialog .fields :is(input, textarea)");
  (box ?? one("#decline")).focus();
  if (one("#problem").hidden) box?.select();
  else one("#problem").scrollIntoView({ block: "nearest" });
}

// A form that was being filled stays. It acts only once, so it is safe to send it again.
function fail(message) {
  if (one("#dialog[open] :is(.fields, .ticks)")) {
    return Object.assign(one("#problem"), { textContent: message, hidden: false });
  }
  one("#dialog").close();
  tell(message);
}

function showOutcome(fresh, url, askedAt) {
  const pressed = document.activeElement.closest("form")?.id;
  for (const box of all(".tick input")) box.checked = false;
  history.replaceState(null, "", url);
  showPage(fresh, askedAt, false);
  // Pause has become Resume, for the same queue.
  if (pressed) document.getElementById(pressed)?.querySelector("button").focus({ preventScroll: true });
  one("#flashes").replaceChildren(...fresh.getElementById("flashes").childNodes);
}

async function post(form, button) {
  const askedAt = Date.now();
  const [response, fresh] = await fetchPage(button?.getAttribute("formaction") ?? form.action, {
    method: "POST",
    body: new URLSearchParams(new FormData(form)),
  });
  const question = fresh.getElementById("question");
  if (question) return ask(question);
  if (fresh.getElementById("sections")) {
    one("#dialog").close();
    return showOutcome(fresh, response.url, askedAt);
  }
  if (response.status === 401 || response.ok) return location.reload(); // To sign in again.
  fail(fresh.querySelector("[role=alert]")?.textContent ?? `The server answered ${response.status}.`);
}

async function submit(event) {
  const form = event.target;
  if (form.method !== "post" || form.matches("[data-leave]")) return;
  event.preventDefault();
  if (posting || event.submitter?.ariaDisabled) return;
  posting = true;
  root.ariaBusy = "true";
  stopRefreshing();
  try {
    await post(form, event.submitter);
  } catch {
    failed = true;
    fail("The server did not answer. Look whether that was done before you try it again.");
  }
  posting = false;
  root.ariaBusy = null;
  all("main button, dialog button").forEach(settle);
  schedule(INTERVAL);
}

document.addEventListener("DOMContentLoaded", () => {
  if (!one("#dialog")) return;
  document.addEventListener("submit", submit);
  document.addEventListener("click", (event) => {
    // However slow a double click is, its second half presses no button.
    if (event.detail > 1 && event.target.closest("form button, dialog a")) return event.preventDefault();
    if (event.target.closest("#decline")) {
      event.preventDefault();
      one("#dialog").close();
    }
    event.target.closest(".flash")?.remove();
  });
  document.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") return event.preventDefault();
    // Enter sends a form from any of its boxes, and Shift+Enter begins a new line.
    if (event.key === "Enter" && !event.shiftKey && !event.isComposing && event.target.matches("textarea")) {
      event.preventDefault();
      event.target.form.querySelector("button").click();
    }
  });
});
