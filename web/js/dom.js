// Views describe themselves afresh with `h` whenever data arrives, and `render` changes only what
// differs, which leaves focus, selection, scroll and open details alone. A string is always text.

const SVG = "http://www.w3.org/2000/svg";
const LIVE_PROPERTIES = ["value", "checked"];
const rendered = new WeakMap();

/**
 * Describe an element, as in `h("a.button", { href }, "Open")`; the attributes may be left out.
 * Children are descriptions, text, real nodes, arrays of these, or nothing (null, false).
 * Give the items of a list that can change order a `key`.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const props = children[0]?.constructor === Object ? { ...children.shift() } : {};
  props.class = [...classes, props.class].filter(Boolean).join(" ") || null;
  return new Description(tag, props, children);
}

class Description {
  constructor(tag, { key, ...props }, children) {
    Object.assign(this, { tag, key, props, children });
  }
}

export function render(parent, ...children) {
  const before = rendered.get(parent)?.children ?? new Map();
  const after = new Map();
  for (const [key, child] of keyed(children, "")) {
    after.set(after.has(key) ? Symbol() : key, patched(before.get(key), child, parent));
  }
  const wanted = new Set(after.values());
  for (const node of [...parent.childNodes]) if (!wanted.has(node)) node.remove();

  const focused = document.activeElement;
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  // An element that moves loses the focus.
  if (focused !== document.activeElement && focused?.isConnected) {
    focused.focus({ preventScroll: true });
  }
  rendered.set(parent, { ...rendered.get(parent), children: after });
}

function* keyed(children, path) {
  for (const [index, child] of children.entries()) {
    if (Array.isArray(child)) yield* keyed(child, `${path}${index}.`);
    else if (child instanceof Node) yield [child, child];
    else if (child instanceof Description) {
      yield [`${path}${child.key == null ? index : `=${child.key}`} ${child.tag}`, child];
    } else if (child != null && child !== false) yield [`${path}${index}`, String(child)];
  }
}

function patched(node, child, parent) {
  if (child instanceof Node) return child;
  if (typeof child === "string") {
    if (node && node.data !== child) node.data = child;
    return node ?? document.createTextNode(child);
  }
  const drawing = child.tag === "svg" || parent.namespaceURI === SVG;
  node ??= drawing ? document.createElementNS(SVG, child.tag) : document.createElement(child.tag);
  render(node, ...child.children); // first, since a select needs its options to take a value
  const state = rendered.get(node);
  for (const name of Object.keys({ ...state.props, ...child.props })) {
    const value = child.props[name];
    if (LIVE_PROPERTIES.includes(name)) {
      if (node[name] !== value) node[name] = value;
    } else if (value !== state.props?.[name]) setProperty(node, name, value);
  }
  state.props = child.props;
  return node;
}

function setProperty(node, name, value) {
  if (name.startsWith("on")) node[name] = value ?? null;
  else if (name.startsWith("aria-") && value != null) node.setAttribute(name, value);
  else if (value == null || value === false) node.removeAttribute(name);
  else node.setAttribute(name, value === true ? "" : value);
}

/** A real element that outlives the descriptions around it. */
export function element(tag, className) {
  return Object.assign(document.createElement(tag), { className });
}
