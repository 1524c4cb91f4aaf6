// DOM helpers. Elements are replaced on refresh, so all listeners are delegated to the document.

export function on(type, selector, handle) {
  const listen = (event) => {
    const element = event.target.closest?.(selector);
    if (element) handle(element, event);
  };
  document.addEventListener(type, listen, { capture: type === "toggle" });
}

export const queryAll = (selector, root = document) => [...root.querySelectorAll(selector)];

export const isEqual = (one, other) => JSON.stringify(one) === JSON.stringify(other);

const TOAST_MS = { good: 5_000, attention: 12_000, bad: 20_000 };
const MAX_TOASTS = 3;

export function showToast(text, tone = "good", href = null) {
  const container = document.getElementById("toasts");
  const element = document.createElement(href ? "a" : "p");
  Object.assign(element, { className: `toast ${tone}`, textContent: text }, href && { href });
  element.addEventListener("click", () => setTimeout(() => element.remove()));
  container.append(element);
  if (container.children.length > MAX_TOASTS) container.firstChild.remove();
  setTimeout(() => element.remove(), TOAST_MS[tone]);
}
