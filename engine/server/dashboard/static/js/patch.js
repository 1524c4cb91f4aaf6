// Minimal DOM patching. An element that is kept retains its focus, scroll position and input.

const isOwnedByViewer = (element, attribute) =>
  attribute === "aria-invalid" || (attribute === "open" && ["DETAILS", "DIALOG"].includes(element.tagName));

// Not `node.id`: on a form, a field named "id" shadows it.
const getId = (node) => node.getAttribute?.("id") ?? "";

export function patch(live, incoming) {
  if (live.isEqualNode(incoming)) return;
  if (live.nodeType !== Node.ELEMENT_NODE) {
    live.nodeValue = incoming.nodeValue;
    return;
  }
  const isClientRendered = live.hasAttribute("data-client") && incoming.hasAttribute("data-client");
  patchAttributes(live, incoming);
  if (!isClientRendered) patchChildren(live, incoming);
}

function patchAttributes(live, incoming) {
  for (const name of live.getAttributeNames()) {
    if (!incoming.hasAttribute(name) && !isOwnedByViewer(live, name)) live.removeAttribute(name);
  }
  for (const { name, value } of incoming.attributes) {
    if (live.getAttribute(name) !== value && !isOwnedByViewer(live, name)) live.setAttribute(name, value);
  }
}

function patchChildren(live, incoming) {
  // Match children by id, and those without an id by tag name and order.
  const getMatchKey = (node) => `${node.nodeName}#${getId(node)}`;
  const candidates = Map.groupBy(live.childNodes, getMatchKey);
  const pairs = [...incoming.childNodes].map((node) => [candidates.get(getMatchKey(node))?.shift(), node]);
  for (const unused of candidates.values()) unused.forEach((node) => node.remove());

  let cursor = live.firstChild;
  for (const [existing, node] of pairs) {
    if (existing) patch(existing, node);
    // Moving an element resets its focus and scroll position, so remove the text before it instead.
    while (existing?.nodeType === Node.ELEMENT_NODE && cursor !== existing && cursor?.nodeType === Node.TEXT_NODE) {
      cursor = cursor.nextSibling;
      (cursor?.previousSibling ?? live.lastChild).remove();
    }
    if (existing && existing === cursor) cursor = cursor.nextSibling;
    else live.insertBefore(existing ?? node, cursor);
  }
}
