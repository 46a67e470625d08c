// Building the page. Data only ever becomes text nodes and attribute values, never markup.

// As stepward/visible.py, but for the tab and the carriage return, which a page shows as spaces.
const HIDDEN =
  /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\xad\u061c\u200b\u200e\u200f\u2028-\u202e\u2060-\u2069\ufeff\u{e0000}-\u{e007f}]/gu;

function escaped(character) {
  const code = character.codePointAt(0).toString(16);
  return code.length > 4 ? `\\U${code.padStart(8, "0")}` : `\\u${code.padStart(4, "0")}`;
}

function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : String(child).replace(HIDDEN, escaped)));
}

function build(create, spec, children) {
  const [tag, ...classes] = spec.split(".");
  const element = create(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) element.setAttribute(name, value === true ? "" : value);
  }
  element.classList.add(...classes.filter(Boolean));
  element.append(...nodes(children));
  return element;
}

/** h("a.button", { href, onclick }, "text", child, [more]). The attributes are optional; false children are dropped. */
export const h = (spec, ...children) => build((tag) => document.createElement(tag), spec, children);
export const svg = (spec, ...children) =>
  build((tag) => document.createElementNS("http://www.w3.org/2000/svg", tag), spec, children);

export const fill = (element, ...children) => element.replaceChildren(...nodes(children));
export const button = (spec, label, onclick) => h(`button.${spec}`, { type: "button", onclick }, label);

const drawn = new WeakMap();

/** Redraw only when `data` has changed, so that polling takes nobody's focus, selection or half-typed reply. */
export function update(element, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(element) === key) return;
  drawn.set(element, key);
  const focused = element.contains(document.activeElement);
  fill(element, draw(data));
  if (focused) document.getElementById("view").focus({ preventScroll: true });
}

/** One child for each item, by `id`. A child stays as it is for as long as its item does. */
export function updateEach(element, items, id, draw) {
  const old = new Map([...element.children].map((child) => [child.dataset.id, child]));
  const wanted = items.map((item) => {
    const child = old.get(id(item)) ?? h("div", { "data-id": id(item) });
    old.delete(id(item));
    update(child, item, draw);
    return child;
  });
  for (const child of old.values()) {
    if (child.contains(document.activeElement)) document.getElementById("view").focus({ preventScroll: true });
    child.remove();
  }
  wanted.forEach((child, index) => {
    if (element.children[index] !== child) element.insertBefore(child, element.children[index] ?? null);
  });
}
