// Keeps the key that every write needs, where only this origin can read it.
const next = document.getElementById("next");
localStorage.setItem("write-key", next.dataset.writeKey);
location.replace(next.href);
