// DOM construction and formatting. Strings always become text nodes, never markup.

const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const TOAST_MILLISECONDS = 5000;
const ICON_PATHS = {
  alert: "M12 3 2 20h20ZM12 10v4M12 17v.1",
  box: "M4 4h16v16H4ZM12 9v6M9 12h6",
  check: "m5 13 4.5 4.5L19 7",
  close: "M6 6l12 12M18 6 6 18",
  down: "m6 9 6 6 6-6",
  eye: "M2 12q10-14 20 0-10 14-20 0ZM9.5 12a2.5 2.5 0 1 0 5 0 2.5 2.5 0 1 0-5 0",
  image: "M3 4h18v16H3ZM3 17l6-6 5 5 3-3 4 4M16 8v.1",
  keyboard: "M2 6h20v13H2ZM6 10v.1M10 10v.1M14 10v.1M18 10v.1M8 15h8",
  left: "m15 6-6 6 6 6",
  lock: "M5 11h14v10H5ZM8 11V7a4 4 0 0 1 8 0v4",
  minus: "M5 12h14",
  outline: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  pause: "M8 5v14M16 5v14",
  play: "M7 4v16l13-8Z",
  plus: "M5 12h14M12 5v14",
  redo: "m16 4 5 5-5 5M21 9H9a5.5 5.5 0 0 0 0 11h4",
  right: "m9 6 6 6-6 6",
  theme: "M20 14.5A8.5 8.5 0 0 1 9.5 4 8.5 8.5 0 1 0 20 14.5Z",
  undo: "M8 4 3 9l5 5M3 9h12a5.5 5.5 0 0 1 0 11h-4",
  up: "m6 15 6-6 6 6",
};

let toastTimer;

export const getElement = (id) => document.getElementById(id);

export const clamp = (value, min, max) => Math.min(Math.max(value, min), max);

/** `attributes` may hold `style` as an object, and listeners such as `onclick`. */
export function createElement(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "style") setStyle(element, value);
    else if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else element.setAttribute(name, value);
  }
  element.append(...children.filter(Boolean));
  return element;
}

export function setStyle(element, properties) {
  for (const [name, value] of Object.entries(properties)) element.style.setProperty(name, value);
}

export function createIcon(name) {
  const icon = document.createElementNS(SVG_NAMESPACE, "svg");
  icon.setAttribute("viewBox", "0 0 24 24");
  icon.setAttribute("class", "icon");
  icon.setAttribute("aria-hidden", "true");
  icon
    .appendChild(document.createElementNS(SVG_NAMESPACE, "path"))
    .setAttribute("d", ICON_PATHS[name]);
  return icon;
}

/** Set text only if it differs, so that a live region does not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

/** Return a function that calls `render` only if its arguments differ from the previous call's. */
export function renderOnChange(render) {
  let previous;
  return (...inputs) => {
    if (previous?.every((value, index) => Object.is(value, inputs[index]))) return;
    previous = inputs;
    render(...inputs);
  };
}

/** Show an empty, loading or error state, or clear it if `message` is null. */
export function setMessage(element, message) {
  const key = JSON.stringify(message);
  if (element.dataset.key === key) return;
  element.dataset.key = key;
  element.replaceChildren();
  if (!message) return;
  element.append(
    message.icon ? createIcon(message.icon) : createElement("div", { class: "spinner" }),
    createElement("h3", {}, message.title),
    createElement("p", {}, message.details),
  );
}

export function showToast(text, isError = false) {
  const toast = getElement("toast");
  Object.assign(toast, { textContent: text, hidden: false, className: isError ? "error" : "" });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (toast.hidden = true), TOAST_MILLISECONDS);
}

/** An error stays until its timeout. */
export function hideToast() {
  getElement("toast").hidden ||= getElement("toast").className !== "error";
}

export const formatNumber = (count) => count.toLocaleString("en");

export const formatCount = (count, noun) =>
  `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;

export const formatPercent = (fraction) => `${Math.round(fraction * 100)}%`;

export function formatTime(seconds, decimals = 2) {
  const rounded = Number(Math.max(seconds, 0).toFixed(decimals));
  const remainder = (rounded % 60).toFixed(decimals).padStart(decimals ? decimals + 3 : 2, "0");
  return `${Math.floor(rounded / 60)}:${remainder}`;
}
