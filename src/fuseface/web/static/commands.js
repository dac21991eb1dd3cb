// The command registry. It drives the keyboard, every `data-command` button and the help dialog.

import { createElement, createIcon, getElement } from "./dom.js";
import { state, subscribe } from "./state.js";

const IS_APPLE = /Mac|iPhone|iPad/.test(navigator.platform);
const KEY_LABELS = { ArrowLeft: "←", ArrowRight: "→", ArrowUp: "↑", ArrowDown: "↓", Escape: "Esc" };
const MOUSE_ACTIONS = {
  "Keep or cover a face": "Click",
  "Select without changing": "Shift+click",
  "Add, move or resize a box": "Drag",
  Zoom: "Wheel",
  Pan: "Right-drag",
  "Select a range, on the ruler": "Shift+drag",
};

const commands = new Map();

/**
 * Register commands by ID, under a heading of the help dialog.
 *
 * A command has `label`, `keys` and `run`. Optional: `isEnabled`, `isPressed`, `repeats` (while
 * the key is held), and `release` (called with the milliseconds for which the key was held).
 * `view` limits the commands to "editor" or "grid".
 */
export function registerCommands(group, view, definitions) {
  for (const [id, command] of Object.entries(definitions))
    commands.set(id, { group, view, ...command });
}

function isEnabled(command) {
  return Boolean(
    state.server &&
    (command.view ?? state.view) === state.view &&
    (!command.isEnabled || command.isEnabled()),
  );
}

/** Return a name such as "Ctrl+Shift+Z". Shift is implied by a symbol such as "?". */
function getKeyName(event) {
  const key =
    event.key === " " ? "Space" : event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const isSymbol = key.length === 1 && !/[A-Z]/.test(key);
  const isAltGraph = event.getModifierState("AltGraph") || (IS_APPLE && isSymbol && event.altKey);
  const modifiers = [
    (event.ctrlKey || event.metaKey) && !isAltGraph && "Ctrl",
    event.altKey && !isAltGraph && "Alt",
    event.shiftKey && !isSymbol && "Shift",
  ];
  return [...modifiers.filter(Boolean), key].join("+");
}

function formatKey(key) {
  const label = key.replace(/Arrow\w+|Escape/, (name) => KEY_LABELS[name]);
  return IS_APPLE ? label.replace("Ctrl+", "⌘") : label;
}

function handleKeyDown(event) {
  const key = getKeyName(event);
  const isNativeKey =
    (event.target.matches("button") && (key === "Enter" || key === "Space")) ||
    (event.target.matches("input") && key.startsWith("Arrow"));
  if (isNativeKey || document.querySelector("dialog[open]")) return;
  const command = commands.values().find((each) => each.keys.includes(key) && isEnabled(each));
  if (!command) return;
  event.preventDefault();
  if (event.repeat && !command.repeats) return;
  command.run();
  if (command.release) {
    const listeners = new AbortController();
    const handleKeyUp = ({ type, code, timeStamp }) => {
      if (type === "keyup" && code !== event.code) return;
      listeners.abort();
      command.release(timeStamp - event.timeStamp);
    };
    for (const type of ["keyup", "blur"])
      addEventListener(type, handleKeyUp, { signal: listeners.signal });
  }
}

function renderHelp() {
  const createSection = (title, rows) => {
    const items = rows.map(([label, keys]) => {
      const keyElements = keys.map((key) => createElement("kbd", {}, formatKey(key)));
      return createElement(
        "div",
        {},
        createElement("dt", {}, label),
        createElement("dd", {}, ...keyElements),
      );
    });
    return createElement(
      "section",
      {},
      createElement("h3", {}, title),
      createElement("dl", {}, ...items),
    );
  };
  const groups = [...Map.groupBy(commands.values(), ({ group }) => group)];
  getElement("help-content").replaceChildren(
    createSection(
      "Mouse",
      Object.entries(MOUSE_ACTIONS).map(([label, action]) => [label, [action]]),
    ),
    ...groups.map(([title, group]) =>
      createSection(
        title,
        group.map(({ label, keys }) => [label, keys]),
      ),
    ),
  );
}

/** Call this after every command is registered. */
export function bindCommands() {
  const buttons = [...document.querySelectorAll("[data-command]")];
  for (const button of buttons) {
    const command = commands.get(button.dataset.command);
    button.title = `${command.label} (${formatKey(command.keys[0])})`;
    button.ariaKeyShortcuts = command.keys.join(" ").replaceAll("Ctrl", "Control");
    if (!button.textContent) {
      button.ariaLabel = command.label;
      button.classList.add("icon-only");
    }
    if (button.dataset.icon) button.prepend(createIcon(button.dataset.icon));
    button.addEventListener("click", () => isEnabled(command) && command.run());
  }
  subscribe(() => {
    for (const button of buttons) {
      const command = commands.get(button.dataset.command);
      button.disabled = !isEnabled(command);
      if (command.isPressed) button.ariaPressed = Boolean(command.isPressed());
    }
  });
  addEventListener("keydown", handleKeyDown);
  // A clicked button must not take the focus, or Enter and Space would press it again.
  addEventListener(
    "mousedown",
    ({ target }) => target.closest("dialog") || document.activeElement.blur(),
  );
  addEventListener(
    "mousedown",
    (event) => event.target.closest("button") && event.preventDefault(),
  );
  renderHelp();
}
