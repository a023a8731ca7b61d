// Starts the parts of the console that run in the browser.
import { start as attachments } from "./attachments.js";
import { start as conversation } from "./conversation.js";
import { start as drafts } from "./drafts.js";
import { start as forms } from "./forms.js";
import { start as live } from "./live.js";
import { start as notices } from "./notices.js";
import { start as page } from "./page.js";
import { start as palette } from "./palette.js";

for (const start of [page, notices, drafts, forms, attachments, palette]) start();
live(conversation());

document.addEventListener("change", ({ target }) => {
  if (target.name !== "theme") return;
  document.documentElement.dataset.theme = target.value;
  document.cookie = `segue-theme=${target.value}; path=/; max-age=31536000; samesite=lax`;
});
