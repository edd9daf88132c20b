// Changes only what differs between two versions of a page, so focus, selection and scrolling stay.

const FOCUSABLE = "a[href], button, input, select, summary, [tabindex]";

// Children pair up by id or `data-key`, and the others by their order.
const keyOf = (node) => `${node.nodeName} ${node.id || node.dataset?.key || ""}`;

function morphNode(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return old;
  }
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const spare = Map.groupBy(old.childNodes, keyOf);
  const children = [...fresh.childNodes].map((child) => {
    const twin = spare.get(keyOf(child))?.shift();
    return twin ? morphNode(twin, child) : child;
  });
  for (const gone of [...spare.values()].flat()) gone.remove();
  let next = old.firstChild;
  for (const child of children) {
    // A node that moves loses the focus, so the others move around it.
    if (child === next || child.contains(document.activeElement)) next = child.nextSibling;
    else old.insertBefore(child, next);
  }
  return old;
}

// If what has the focus goes, the nearest control takes it.
export function morph(old, fresh) {
  const [focused, around] = [document.activeElement, []];
  for (let node = focused; old.contains(node); node = node.parentNode) around.push(node);
  morphNode(old, fresh);
  if (!around.length || (focused.isConnected && focused.matches(FOCUSABLE))) return;
  const near = around.flatMap((node) => [...node.querySelectorAll(FOCUSABLE)]);
  (near.find((control) => control.checkVisibility()) ?? old).focus({ preventScroll: true });
}
