// Builds and updates elements. Strings only ever become text nodes and attribute values, so no name can become markup.

export const byId = (id) => document.getElementById(id);

export function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter((child) => child != null));
  return node;
}

export function withAttributes(node, attributes) {
  for (const [name, value] of Object.entries(attributes)) if (value != null) node.setAttribute(name, value);
  return node;
}

export const titled = (node, title) => withAttributes(node, { title });
export const keyed = (key, node) => withAttributes(node, { "data-key": JSON.stringify(key) });
export const quiet = (...content) => element("span", "quiet", ...content);
export const badge = (kind, text = kind) => element("span", `badge ${kind}`, text);

// `parts` are pairs of a class and a share of the whole.
export function meter(...parts) {
  const fills = parts.map(([className, share]) => {
    const fill = element("span", className);
    fill.style.width = `${100 * Math.min(1, share || 0)}%`;
    return fill;
  });
  return element("span", "meter", ...fills);
}

function update(node, wanted) {
  if (node instanceof Text) {
    // Assigning to `data` would drop a selection in text that has only grown.
    if (!wanted.data.startsWith(node.data)) node.data = wanted.data;
    else if (wanted.length > node.length) node.appendData(wanted.data.slice(node.length));
    return;
  }
  for (const name of new Set([...node.getAttributeNames(), ...wanted.getAttributeNames()])) {
    const value = wanted.getAttribute(name);
    // The reader decides whether a <details> is open.
    if (name === "open" || value === node.getAttribute(name)) continue;
    if (value === null) node.removeAttribute(name);
    else if (name === "style") node.style.cssText = value; // the page's policy forbids setting the attribute
    else node.setAttribute(name, value);
  }
  draw(node, ...wanted.childNodes);
}

// Maps each node's tag, key and number among those alike to the node.
function identified(nodes) {
  const counts = new Map();
  return new Map(
    nodes.map((node) => {
      const kind = `${node.nodeName} ${node.dataset?.key}`;
      counts.set(kind, (counts.get(kind) ?? 0) + 1);
      return [`${kind} ${counts.get(kind)}`, node];
    }),
  );
}

// Gives `parent` this content by changing only what differs, so focus, selections and scroll positions survive.
export function draw(parent, ...content) {
  const present = identified([...parent.childNodes]);
  const wanted = identified(content.map((child) => (typeof child === "string" ? new Text(child) : child)));
  for (const [identity, node] of present) if (!wanted.has(identity)) node.remove();
  let next = parent.firstChild;
  for (const [identity, fresh] of wanted) {
    const node = present.get(identity) ?? fresh;
    if (node !== fresh) update(node, fresh);
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
}

// Keeps the end of a scrolling box in view, from when the reader is at the end until the reader scrolls up.
export class Follower {
  follows = true;
  #box;
  #top = 0;

  constructor(box) {
    this.#box = box;
    box.addEventListener("scroll", () => this.#notice());
    new ResizeObserver(() => this.after(() => {})).observe(box);
  }

  after(change) {
    this.#notice();
    change();
    if (this.follows) this.toEnd();
  }

  toEnd() {
    this.#box.scrollTop = this.#box.scrollHeight;
    this.#notice();
  }

  #notice() {
    const { scrollHeight, scrollTop, clientHeight } = this.#box;
    this.follows = scrollHeight - scrollTop - clientHeight < 8 || (this.follows && scrollTop >= this.#top);
    this.#top = scrollTop;
  }
}

// Calls `act` with a pressed button inside `area`. A button often turns into its opposite, so the second click of a
// double click and the repeats of a held key are ignored.
export function onPress(area, act) {
  area.addEventListener("keydown", (event) => {
    if (event.repeat && event.key === "Enter") event.preventDefault();
  });
  area.addEventListener("click", (event) => {
    const button = event.target.closest("button");
    if (!button) return;
    event.preventDefault();
    if (event.detail < 2 && button.getAttribute("aria-disabled") !== "true") act(button);
  });
}
