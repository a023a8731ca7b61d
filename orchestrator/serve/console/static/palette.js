// Ctrl-K offers what the page offers, the sessions by title, and a search. So it needs no list of its own.
import { load } from "./page.js";

const MOST = 10;
const dialog = document.getElementById("palette"), input = dialog.querySelector("input"), list = dialog.querySelector("ul");
let sessions = [], matches = [], chosen = 0;

export function start() {
  document.addEventListener("keydown", (event) => {
    if (event.key?.toLowerCase() !== "k" || !(event.ctrlKey || event.metaKey)) return;
    event.preventDefault();
    if (dialog.open) dialog.close();
    else open();
  });
  document.querySelector("[data-palette]").addEventListener("click", open);
  input.addEventListener("input", () => draw(0));
  input.addEventListener("keydown", (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1, Enter: 0 }[event.key];
    if (step === undefined || event.isComposing) return;
    event.preventDefault();
    if (step) draw((chosen + step + matches.length) % matches.length);
    else run(matches[chosen]);
  });
  dialog.addEventListener("click", ({ target }) => {
    if (target === dialog) dialog.close();
    else if (target.closest("li")) run(matches[[...list.children].indexOf(target.closest("li"))]);
  });
}

async function open() {
  input.value = "";
  dialog.showModal();
  draw(0);
  const links = await load("/palette").then((page) => [...page.links], () => []);
  sessions = links.map((it) => ({ name: it.textContent, hint: it.dataset.hint, act: () => location.assign(it.getAttribute("href")) }));
  draw(chosen);
}

function commands() {
  const offered = [...document.querySelectorAll("main [data-command]"), ...document.querySelectorAll("#sidebar [data-command]")];
  return offered.map((element) => ({
    name: element.dataset.command || element.textContent.trim(),
    hint: "",
    act: () => (element.matches("input, textarea") ? element.focus() : element.click()),
  }));
}

function draw(position) {
  const text = input.value.trim(), words = text.toLowerCase().split(/\s+/);
  const fits = (it) => words.every((word) => `${it.name} ${it.hint}`.toLowerCase().includes(word));
  const search = { name: `Search all text for “${text}”`, hint: "", act: () => location.assign(`/search?${new URLSearchParams({ q: text })}`) };
  matches = [...[...commands(), ...sessions].filter(fits).slice(0, MOST), ...(text ? [search] : [])];
  chosen = position;
  list.replaceChildren(...matches.map(option));
  input.setAttribute("aria-activedescendant", `command-${chosen}`);
}

function option({ name, hint }, position) {
  const part = (textContent, className) => Object.assign(document.createElement("span"), { textContent, className });
  const item = Object.assign(document.createElement("li"), { id: `command-${position}`, role: "option", ariaSelected: position === chosen });
  item.append(part(name, ""), part(hint, "muted small"));
  return item;
}

function run(match) {
  dialog.close();
  match?.act();
}
