// Adds a session's new sections as they come, loads earlier ones, and keeps the reader's place.
import { post } from "./forms.js";
import { morph, morphChildren } from "./morph.js";
import { fail } from "./notices.js";
import { changing, load, parse } from "./page.js";

const list = document.getElementById("conversation"), draft = document.getElementById("draft");
const isLatest = list?.dataset.cursor !== undefined;
let cursor = list?.dataset.cursor, following = false, markedRead;

// Returns what the stream needs, unless the page shows no conversation's end.
export function start() {
  if (!list) return null;
  history.scrollRestoration = "manual";
  markRewound();
  restorePlace();
  let timer;
  addEventListener("scroll", () => {
    clearTimeout(timer);
    timer = setTimeout(savePlace, 150);
  });
  document.addEventListener("changing", () => (following = isLatest && isAtEnd()));
  document.addEventListener("changed", () => {
    if (following) scrollToEnd();
    markRead();
  });
  document.getElementById("earlier").addEventListener("click", showEarlier);
  startComposer(document.getElementById("composer"));
  markRead();
  return isLatest ? { position: () => ({ session: list.dataset.session, after: cursor }), apply } : null;
}

function apply(news) {
  changing(() => {
    for (const section of [...parse(news.sections).body.children]) {
      const known = document.getElementById(section.id);
      if (known) morph(known, section);
      else list.append(section);
    }
    if (news.sections) markRewound();
    morphChildren(draft.querySelector("[data-text]"), parse(news.text).body);
    draft.querySelector("[data-tail]").textContent = news.tail;
    const activity = draft.querySelector("[data-activity]");
    if (activity.textContent !== news.activity) activity.textContent = news.activity;
    draft.hidden = !(news.text || news.tail || news.activity);
  });
  cursor = news.cursor;
}

// Goes from the newest section back. A rewind's `backTo` is the last event that it kept, and an undo's is 0.
function markRewound() {
  let session, kept, undone;
  for (const section of [...list.children].reverse()) {
    const { seq, backTo, pin } = section.dataset;
    if (session !== section.dataset.session) [session, kept, undone] = [section.dataset.session, Infinity, 0];
    section.classList.toggle("rewound", Number(seq) > kept && pin === undefined);
    if (backTo === "0") undone++;
    else if (backTo && undone) undone--;
    else if (backTo && Number(seq) <= kept) kept = Number(backTo);
  }
}

function isAtEnd() {
  return document.documentElement.scrollHeight - scrollY - innerHeight < 60;
}

function scrollToEnd() {
  scrollTo(0, document.documentElement.scrollHeight);
}

function savePlace() {
  const first = [...list.children].find((section) => section.getBoundingClientRect().bottom > innerHeight / 4);
  const place = first && { id: first.id, top: first.getBoundingClientRect().top, ...first.dataset };
  history.replaceState(isLatest && isAtEnd() ? null : place, "");
}

function restorePlace() {
  const place = history.state, query = new URLSearchParams(location.search), at = Number(query.get("at"));
  const own = [...list.children].filter((it) => it.dataset.session === list.dataset.session);
  const selected = at && location.hash !== "#place" ? (own.findLast((it) => it.dataset.seq <= at) ?? own[0]) : null;
  selected?.classList.add("selected");
  for (const fold of selected?.querySelectorAll("details") ?? []) fold.open = true;
  const section = place && document.getElementById(place.id);
  if (section) scrollBy(0, section.getBoundingClientRect().top - place.top);
  else if (place?.session === list.dataset.session && at !== Number(place.seq)) {
    history.replaceState(place, "", `?at=${place.seq}#place`); // It is on an earlier page.
    location.reload();
  } else if (selected) selected.scrollIntoView();
  else scrollToEnd();
}

async function showEarlier(event) {
  const link = event.target.closest("a"), holder = event.currentTarget;
  if (!link) return;
  event.preventDefault();
  try {
    const page = await load(link.href), first = list.firstElementChild, top = first.getBoundingClientRect().top;
    list.prepend(...[...page.getElementById("conversation").children].filter((it) => !document.getElementById(it.id)));
    markRewound();
    morph(holder, page.getElementById("earlier"));
    scrollBy(0, first.getBoundingClientRect().top - top);
  } catch (error) {
    fail(error.message);
  }
}

function markRead() {
  const unread = document.getElementById("pending").dataset.unread;
  if (!isLatest || !unread || unread === markedRead || document.hidden) return;
  markedRead = unread;
  post(`/sessions/${list.dataset.session}/tab/read`).catch(() => (markedRead = null));
}

function startComposer(form) {
  if (!form) return;
  form.addEventListener("sent", scrollToEnd);
  const focus = () => location.hash === "#composer" && form.elements.text.focus();
  addEventListener("hashchange", focus);
  setTimeout(focus);
}
