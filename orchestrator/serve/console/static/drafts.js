// Keeps what is typed into a form, so that a reload, Back or a closed tab loses none of it.
const WEEK_MS = 7 * 86_400_000;
const restored = new WeakSet();

export function start() {
  for (const key of Object.keys(localStorage).filter((it) => it.startsWith("draft "))) {
    if (JSON.parse(localStorage[key]).at < Date.now() - WEEK_MS) localStorage.removeItem(key);
  }
  restoreAll();
  document.addEventListener("changed", restoreAll);
  document.addEventListener("input", ({ target }) => target.form?.matches("[data-draft]") && save(target.form));
}

function keyOf(form) {
  return `draft ${form.dataset.draft || form.getAttribute("action")}`;
}

function fieldsOf(form) {
  return [...form.querySelectorAll("textarea, select, input:not([type=hidden], [type=file])")];
}

function isTick(field) {
  return field.type === "checkbox" || field.type === "radio";
}

function nameOf(field) {
  return isTick(field) ? `${field.name}=${field.value}` : field.name;
}

function save(form) {
  const changed = (it) => (isTick(it) ? it.checked !== it.defaultChecked : it.value !== it.defaultValue);
  const values = fieldsOf(form).filter(changed).map((it) => [nameOf(it), isTick(it) ? it.checked : it.value]);
  if (values.length) localStorage.setItem(keyOf(form), JSON.stringify({ at: Date.now(), values }));
  else localStorage.removeItem(keyOf(form));
}

function restoreAll() {
  for (const form of document.querySelectorAll("form[data-draft]")) {
    if (restored.has(form)) continue;
    restored.add(form);
    const values = new Map(JSON.parse(localStorage.getItem(keyOf(form)))?.values);
    for (const field of fieldsOf(form).filter((it) => values.has(nameOf(it)))) {
      field[isTick(field) ? "checked" : "value"] = values.get(nameOf(field));
      field.closest("details")?.setAttribute("open", "");
    }
  }
}

// Empties a form that was sent, but for what has been typed since.
export function sent(form, data) {
  if (!form.matches("[data-draft]:not([data-keep])")) return;
  const typed = [...form.querySelectorAll("textarea")].map((it) => [it, it.value]);
  form.reset();
  for (const [field, text] of typed) {
    const gone = data.get(field.name).replaceAll("\r\n", "\n");
    field.value = text.startsWith(gone) ? text.slice(gone.length) : text;
  }
  save(form);
}
