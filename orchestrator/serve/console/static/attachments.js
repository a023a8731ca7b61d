// Collects the files that are chosen, pasted or dropped into a form, and lets each be removed again.
export function start() {
  for (const list of document.querySelectorAll("[data-files]")) collect(list.closest("form"), list);
}

function collect(form, list) {
  const input = form.elements.files;
  let chosen = [];

  function show(files) {
    const all = new DataTransfer();
    for (const file of (chosen = files)) all.items.add(file);
    input.files = all.files;
    list.replaceChildren(...chosen.map(remover));
    form.elements.text.dispatchEvent(new Event("input", { bubbles: true })); // It is another message now.
  }

  function remover(file) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "quiet" });
    button.textContent = `× ${file.name}`;
    button.ariaLabel = `Remove ${file.name}`;
    button.addEventListener("click", () => {
      show(chosen.filter((it) => it !== file));
      form.elements.text.focus();
    });
    return button;
  }

  function add(event, files) {
    if (!files.length) return;
    event.preventDefault();
    show([...chosen, ...files]);
  }

  // The browser has replaced the earlier choice, or with an empty one has dropped it.
  input.addEventListener("change", () => show([...new Set([...chosen, ...input.files])]));
  form.addEventListener("paste", (event) => event.clipboardData.getData("text") || add(event, event.clipboardData.files));
  form.addEventListener("dragover", (event) => event.preventDefault());
  form.addEventListener("drop", (event) => add(event, event.dataTransfer.files));
  form.addEventListener("reset", () => {
    chosen = [];
    list.replaceChildren();
  });
}
