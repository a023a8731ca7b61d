// Keeps the key that every write needs, where only this origin can read it.
const next = document.getElementById("next");
if (localStorage.getItem("name") !== next.dataset.name) localStorage.clear(); // It has another person's drafts.
localStorage.setItem("name", next.dataset.name);
localStorage.setItem("write-key", next.dataset.writeKey);
location.replace(next.href);
