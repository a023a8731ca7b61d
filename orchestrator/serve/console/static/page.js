// Updates the page in place from the server's HTML, and keeps its address in step.
import { morph } from "./morph.js";
import { fail } from "./notices.js";

const SETTLE_MS = 600;
const TIME = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });
const settledAt = new WeakMap();
let refreshing = null, again = false, visits = 0, shown = location.search;

export function start() {
  finish(document);
  for (const fold of document.querySelectorAll("[data-unfold] details")) fold.open = true;
  for (const card of cards()) unsettle(card);
  document.addEventListener("click", (event) => {
    const link = event.target.closest("a[data-visit]");
    if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    visit(link.getAttribute("href"));
  });
  // The tap that closes a menu also lands on what is behind it.
  document.addEventListener("beforetoggle", ({ target }) => target.popover && cards().forEach(unsettle), true);
  addEventListener("popstate", () => location.search !== shown && visit(location.href, "none"));
  // A page from the browser's own cache may offer what was answered long ago.
  addEventListener("pageshow", (event) => event.persisted && location.reload());
}

export function parse(html) {
  const parsed = new DOMParser().parseFromString(html, "text/html");
  finish(parsed);
  return parsed;
}

function finish(root) {
  for (const time of root.querySelectorAll("time[data-local]")) time.textContent = TIME.format(new Date(time.dateTime));
  for (const table of root.querySelectorAll(".prose table")) table.tabIndex = 0; // It may scroll sideways.
}

export async function load(address, headers = {}) {
  const response = await fetch(address, { headers: { Accept: "text/html", ...headers } });
  if (response.status === 401) location.reload();
  const page = parse(await response.text());
  if (!response.ok) throw new Error(page.querySelector("main p")?.textContent ?? response.statusText);
  return page;
}

// Runs a change of the page. An approval that appears or moves takes no answer for a moment, so that a tap
// that was meant for something else cannot answer it.
export function changing(change) {
  const before = new Map(cards().map((card) => [card, card.getBoundingClientRect().top]));
  document.dispatchEvent(new Event("changing"));
  change();
  document.dispatchEvent(new Event("changed"));
  for (const card of cards()) {
    if (!(Math.abs(card.getBoundingClientRect().top - before.get(card)) < 8)) unsettle(card);
    else if (!isSettled(card)) disable(card, true);
  }
}

function cards() {
  return [...document.querySelectorAll("[data-settle]")];
}

function isSettled(card) {
  return performance.now() >= settledAt.get(card);
}

function unsettle(card) {
  settledAt.set(card, performance.now() + SETTLE_MS);
  disable(card, true);
  setTimeout(() => isSettled(card) && disable(card, false), SETTLE_MS + 20);
}

function disable(card, disabled) {
  for (const button of card.querySelectorAll("button")) button.ariaDisabled = disabled ? "true" : null;
}

export function replace(elements) {
  changing(() => {
    for (const fresh of elements) {
      const old = document.getElementById(fresh.id);
      if (old) morph(old, fresh);
    }
  });
}

// One request at a time, with a pause that grows with the time that the last one took.
export function refresh() {
  again = true;
  refreshing ??= (async () => {
    while (again) {
      again = false;
      const began = performance.now(), own = document.querySelector("main [data-live]:not(#session-title)");
      try {
        const frame = `/frame?here=${encodeURIComponent(location.pathname)}`;
        replace((await load(own ? location.href : frame, { "X-Refresh": "1" })).querySelectorAll("[data-live]"));
      } catch (error) {
        if (!(error instanceof TypeError)) fail(error.message); // A lost connection has a notice of its own.
      }
      await new Promise((resolve) => setTimeout(resolve, Math.max(300, 3 * (performance.now() - began))));
    }
    refreshing = null;
  })();
}

// Shows another view of the same page, and keeps the scroll position and the focus.
export async function visit(address, history = "pushState") {
  const number = ++visits, main = document.querySelector("main");
  main.ariaBusy = "true";
  try {
    const page = await load(address);
    if (number !== visits) return;
    window.history[history]?.(null, "", address);
    shown = location.search;
    const part = document.querySelector("[data-shown]"), was = part?.querySelector("header").textContent;
    const preview = document.getElementById("preview");
    if (preview) changing(() => preview.replaceWith(page.getElementById("preview")));
    else replace([page.querySelector("main")]);
    if (part && was !== part.querySelector("header").textContent) reveal(part);
  } catch (error) {
    fail(error instanceof TypeError ? "The server cannot be reached." : error.message);
  } finally {
    if (number === visits) main.ariaBusy = null;
  }
}

function reveal(part) {
  for (const fold of part.querySelectorAll("details[open]")) fold.open = false;
  part.scrollTop = 0;
  if (getComputedStyle(part).position !== "sticky") part.scrollIntoView();
}
