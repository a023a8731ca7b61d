// Makes an element look like a newer copy, and keeps what the user did in it: focus, typing and open folds.
const OWN = new Set(["open", "aria-busy"]);

export function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const { name } of [...old.attributes]) {
    if (!OWN.has(name) && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  morphChildren(old, fresh);
}

export function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.childNodes].map(idOf));
  const known = new Map();
  for (const child of [...old.childNodes].filter(idOf)) {
    if (wanted.has(idOf(child))) known.set(idOf(child), child);
    else child.remove();
  }
  let next = old.firstChild;
  for (const child of [...fresh.childNodes]) {
    const match = idOf(child) ? known.get(idOf(child)) : alike(next, child);
    // What stands before a match is removed, since moving the match would take away its focus.
    while (match && next && next !== match && !idOf(next)) next = removed(next);
    if (match && match === next) next = next.nextSibling;
    else old.insertBefore(match ?? child, next);
    if (match) morph(match, child);
  }
  while (next) next = removed(next);
}

// A form is never reused for another purpose, since a click on it may be on its way.
function alike(old, fresh) {
  const same = (name) => old.getAttribute?.(name) === fresh.getAttribute?.(name);
  return old && !idOf(old) && old.nodeName === fresh.nodeName && same("action") && same("name") ? old : null;
}

function idOf(node) {
  return node.getAttribute?.("id");
}

function removed(node) {
  const next = node.nextSibling;
  node.remove();
  return next;
}
