// Sends forms with the write key, and acts on the answer. A form that fails keeps what was typed.
import { sent } from "./drafts.js";
import { fail, say, sayOnNextPage } from "./notices.js";
import { parse, refresh, replace, visit } from "./page.js";

// A form that is sent again unchanged has the same key, so a lost answer cannot make it happen twice.
const keys = new WeakMap();

export function start() {
  document.addEventListener("submit", submit);
  document.addEventListener("keydown", pressEnter);
  document.addEventListener("input", ({ target }) => {
    keys.delete(target.form);
    if (target.form?.matches("[data-preview]")) outdatePreview();
  });
  document.addEventListener("change", ({ target }) => {
    if (target.form?.matches("[data-preview]") && !target.matches("input:not([type])")) target.form.requestSubmit();
    if (target.matches("[data-eager]:not(:popover-open) select")) target.form.requestSubmit();
  });
}

// What the button would do is no longer what the form above it says.
function outdatePreview() {
  for (const button of document.querySelectorAll("#preview button")) {
    button.disabled = true;
    button.textContent = "Press Preview first";
  }
}

function pressEnter(event) {
  const form = event.target.form;
  if (event.key !== "Enter" || event.isComposing || !form) return;
  const answer = form.querySelector("button[value=answer]");
  if (form.matches("[data-choose]") && !answer) {
    // Enter would press the form's first button, whatever that does.
    if (event.target.matches("input")) event.preventDefault();
    return;
  }
  const sends = (answer || form.id === "composer") && !event.shiftKey && matchMedia("(pointer: fine)").matches;
  if (event.target.matches("textarea") && (sends || event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    form.requestSubmit(answer);
  }
}

export function post(address, body, headers = {}) {
  const key = localStorage.getItem("write-key") ?? "";
  return fetch(address, { method: "POST", body, headers: { "X-Write-Key": key, ...headers } });
}

async function submit(event) {
  const form = event.target, data = new FormData(form, event.submitter);
  if (form.method === "get") {
    if (!form.matches("[data-preview], [data-visit]")) return;
    event.preventDefault();
    const query = new URLSearchParams([...data].filter(([, value]) => value));
    return visit(`${location.pathname}?${query}`, form.matches("[data-preview]") ? "replaceState" : "pushState");
  }
  event.preventDefault();
  if (form.ariaBusy || event.submitter?.ariaDisabled) return;
  if (!keys.has(form)) keys.set(form, crypto.getRandomValues(new Uint32Array(4)).join("-"));
  form.ariaBusy = "true";
  try {
    const once = form.matches("[data-once]") ? { "Idempotency-Key": keys.get(form) } : {};
    const response = await post(form.getAttribute("action"), data, once);
    if (response.status === 401) return location.reload();
    const answer = await response.json();
    if (response.status < 500) keys.delete(form);
    if (response.ok) return succeed(form, data, answer);
    fail(answer.detail);
    if (response.status === 409 && form.closest("#preview")) await visit(location.href, "none");
    refresh();
  } catch {
    fail("The server did not answer, so this may not have been done. What you typed is kept.");
  } finally {
    form.ariaBusy = null;
  }
}

function succeed(form, data, answer) {
  sent(form, data);
  if (form.matches("[data-forget]")) localStorage.clear();
  if (answer.to) {
    sayOnNextPage(answer.say);
    return location.assign(answer.to);
  }
  say(answer.say);
  if (answer.draft) {
    const box = document.getElementById("composer").elements.text;
    box.value = [answer.draft, box.value].filter(Boolean).join("\n");
    box.dispatchEvent(new Event("input", { bubbles: true }));
  }
  form.dispatchEvent(new Event("sent"));
  if (!answer.replace) return refresh();
  const [fresh] = parse(answer.replace).body.children;
  replace([fresh]);
  if (!answer.say) document.getElementById(fresh.id).scrollIntoView({ block: "nearest" });
}
