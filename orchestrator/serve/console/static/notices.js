// Shows what has just been done, or why it failed. A failure stays until it is dismissed.
const said = document.getElementById("said"), failed = document.getElementById("failed");
let timer;

export function start() {
  failed.querySelector("button").addEventListener("click", () => (failed.hidden = true));
  say(sessionStorage.getItem("said"));
  sessionStorage.removeItem("said");
}

export function say(text) {
  failed.hidden = true;
  if (!text) return;
  said.hidden = false;
  said.textContent = text;
  clearTimeout(timer);
  timer = setTimeout(() => (said.hidden = true), 4000);
}

export function sayOnNextPage(text) {
  sessionStorage.setItem("said", text);
}

export function fail(text) {
  said.hidden = true;
  failed.hidden = false;
  failed.querySelector("p").textContent = text;
}
