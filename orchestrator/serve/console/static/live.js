// Keeps one stream open while the page is in view, and takes it up again where it broke off.
import { refresh } from "./page.js";

const SILENCE_MS = 20_000, RETRY_MS = 1000, LONGEST_RETRY_MS = 8000;
const notice = document.getElementById("connection");
let source, timer, pause = RETRY_MS, follower;

export function start(conversation) {
  follower = conversation;
  // A browser has only six connections to a server, so a hidden tab gives up its own.
  document.addEventListener("visibilitychange", connect);
  addEventListener("online", connect);
  addEventListener("offline", lost);
  addEventListener("pagehide", close);
  setInterval(() => document.hidden || refresh(), 60_000); // "3 min ago" grows old.
  connect();
}

function close() {
  source?.close();
  clearTimeout(timer);
}

function connect() {
  close();
  if (document.hidden) return;
  source = new EventSource(`/live?${new URLSearchParams(follower?.position())}`);
  for (const name of ["error", "problem"]) source.addEventListener(name, lost);
  timer = setTimeout(lost, SILENCE_MS);
  listen("beat", () => {});
  listen("conversation", (news) => follower.apply(news));
  listen("changed", ({ waiting }) => {
    showWaiting(waiting);
    refresh();
  });
}

function listen(name, act) {
  source.addEventListener(name, ({ data }) => {
    clearTimeout(timer);
    timer = setTimeout(lost, SILENCE_MS);
    notice.hidden = true;
    pause = RETRY_MS;
    act(JSON.parse(data));
  });
}

function lost() {
  close();
  notice.hidden = false;
  notice.textContent = "The connection is lost, so this page may be out of date. Trying again…";
  refresh(); // It finds out whether the browser was signed out.
  timer = setTimeout(connect, pause);
  pause = Math.min(2 * pause, LONGEST_RETRY_MS);
}

function showWaiting(count) {
  for (const badge of document.querySelectorAll("[data-waiting]")) {
    badge.hidden = !count;
    badge.querySelector("b").textContent = count;
  }
  const title = document.querySelector("title");
  document.title = (count ? `(${count}) ` : "") + title.dataset.plain;
}
