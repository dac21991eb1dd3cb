// The face boxes over the stage, and editing them with the pointer and the keyboard.

import {
  coverSuggestions,
  dismissSuggestions,
  drawBox,
  editFace,
  setBox,
  splitTrack,
  toggleFace,
} from "./actions.js";
import { registerCommands } from "./commands.js";
import { clamp, createElement, getElement, renderOnChange, setStyle } from "./dom.js";
import { seekFrame } from "./navigation.js";
import {
  formatFaceName,
  getCurrentFile,
  getSelectedFace,
  getSelectedTrack,
  state,
  subscribe,
  updateState,
} from "./state.js";
import { getVisibleRegion, panBy, revealBox, toImagePoint, transform } from "./viewport.js";

/** In CSS pixels. A shorter movement is a click. */
const DRAG_THRESHOLD = 4;
/** In image pixels. */
const MIN_BOX_SIZE = 3;
const CONFIDENT_SCORE = 0.5;
/** The key step, as a fraction of the box's longer side. */
const NUDGE_FRACTION = 0.1;
/** The indices of the x and y coordinates that each handle moves. */
const CORNERS = {
  "top-left": [0, 1],
  "top-right": [2, 1],
  "bottom-left": [0, 3],
  "bottom-right": [2, 3],
};

const stage = getElement("stage");
const overlay = getElement("overlay");
const targets = new WeakMap();
let gesture = null;

const getArea = ([x1, y1, x2, y2]) => (x2 - x1) * (y2 - y1);

const getBoxStyle = ([x1, y1, x2, y2]) => ({
  "--x": x1,
  "--y": y1,
  "--width": x2 - x1,
  "--height": y2 - y1,
});

const normalizeBox = ([x1, y1, x2, y2]) => [
  Math.min(x1, x2),
  Math.min(y1, y2),
  Math.max(x1, x2),
  Math.max(y1, y2),
];

const translateBox = (box, deltaX, deltaY) =>
  box.map((value, index) => value + (index % 2 ? deltaY : deltaX));

function createBoxElement(target, faceState, name, label, isSelected) {
  const element = createElement(
    "div",
    {
      class: `face ${isSelected ? "selected" : ""}`,
      role: "button",
      "aria-label": `${name}, ${faceState}`,
      "data-state": faceState,
      style: getBoxStyle((target.face ?? target.suggestion).box),
    },
    createElement("span", { class: "face-label" }, label),
    ...(target.face ? Object.keys(CORNERS) : []).map((corner) =>
      createElement("span", { class: "handle", "data-corner": corner }),
    ),
  );
  targets.set(element, target);
  return element;
}

const renderBoxes = renderOnChange((faces = [], suggestions, selection) => {
  // A click must reach a confident face through its weak duplicates, and a small box inside a large one.
  const isConfident = (face) => face.score >= CONFIDENT_SCORE;
  const faceElements = faces
    .toSorted((a, b) => isConfident(a) - isConfident(b) || getArea(b.box) - getArea(a.box))
    .map((face) => {
      const name = formatFaceName(face.id);
      const label = face.keep ? "Kept" : name;
      return createBoxElement(
        { face },
        face.keep ? "kept" : "covered",
        name,
        label,
        face.id === selection?.faceId,
      );
    });
  const suggestionElements = (suggestions ?? []).map((suggestion, index) =>
    createBoxElement(
      { suggestion },
      "suggested",
      `Suggestion ${index + 1}`,
      "Click to cover",
      suggestion === selection?.suggestion,
    ),
  );
  overlay.replaceChildren(...faceElements, ...suggestionElements);
});

subscribe(() => {
  if (!gesture)
    renderBoxes(state.frame?.faces, state.frame?.suggestions, state.selection, state.editVersion);
  overlay.classList.toggle("outlines-hidden", !state.areOutlinesShown);
});

function startGesture(event) {
  if (gesture || !state.frame || event.target.closest("#stage-message")) return;
  if (state.isPlaying) seekFrame(state.frame.index);
  const element = event.target.closest(".face");
  gesture = {
    ...targets.get(element),
    element,
    fileId: state.fileId,
    corner: CORNERS[event.target.dataset.corner],
    isPan: event.button !== 0 || event.altKey,
    startEvent: event,
    lastEvent: event,
    startPoint: toImagePoint(event),
    isDrag: false,
  };
  stage.setPointerCapture(event.pointerId);
}

function updateGesture(event) {
  if (!gesture || gesture.fileId !== state.frame?.fileId) return;
  const { startEvent, lastEvent, startPoint, face, corner } = gesture;
  gesture.isDrag ||=
    Math.hypot(event.clientX - startEvent.clientX, event.clientY - startEvent.clientY) >
    DRAG_THRESHOLD;
  if (!gesture.isDrag) return;
  gesture.lastEvent = event;
  if (gesture.isPan)
    return panBy(event.clientX - lastEvent.clientX, event.clientY - lastEvent.clientY);

  const clampPoint = ([x, y]) => [clamp(x, 0, state.frame.width), clamp(y, 0, state.frame.height)];
  const [x, y] = clampPoint(toImagePoint(event));
  if (!face) {
    gesture.box = normalizeBox([...clampPoint(startPoint), x, y]);
    gesture.draft ??= overlay.appendChild(
      createElement("div", { class: "face draft", "data-state": "covered" }),
    );
  } else if (corner) {
    gesture.box = normalizeBox(face.box.with(corner[0], x).with(corner[1], y));
  } else {
    gesture.box = translateBox(face.box, x - startPoint[0], y - startPoint[1]);
  }
  setStyle(gesture.draft ?? gesture.element, getBoxStyle(gesture.box));
}

function finishGesture(event) {
  if (!gesture) return;
  const { face, suggestion, box, isDrag, isPan, draft, element, fileId } = gesture;
  gesture = null;
  draft?.remove();
  if (face) setStyle(element, getBoxStyle(face.box));
  updateState();
  if (event.type !== "pointerup" || fileId !== state.frame?.fileId) return;
  if (isDrag) {
    if (isPan || Math.min(box[2] - box[0], box[3] - box[1]) < MIN_BOX_SIZE) return;
    if (face) setBox(face.id, box);
    else drawBox(box);
  } else if (event.shiftKey || isPan || !element) {
    updateState({ selection: face ? { faceId: face.id } : suggestion ? { suggestion } : null });
  } else if (face) {
    toggleFace(face);
  } else {
    coverSuggestions([suggestion]);
  }
}

stage.addEventListener("pointerdown", startGesture);
stage.addEventListener("pointermove", updateGesture);
stage.addEventListener("pointerup", finishGesture);
stage.addEventListener("pointercancel", finishGesture);
stage.addEventListener("contextmenu", (event) => event.preventDefault());

/** Step through the suggestions, and then the faces from left to right. */
function selectAdjacent(offset) {
  const faces = state.frame.faces.toSorted((a, b) => a.box[0] - b.box[0]);
  const items = [...(state.frame.suggestions ?? []), ...faces];
  const index = items.indexOf(state.selection?.suggestion ?? getSelectedFace());
  const item = items.at(index < 0 ? Math.min(offset, 0) : (index + offset) % items.length);
  if (!item) return;
  updateState({ selection: "id" in item ? { faceId: item.id } : { suggestion: item } });
  revealBox(item.box);
}

function addCenteredBox() {
  const [left, top, right, bottom] = getVisibleRegion();
  const radius = Math.max(
    Math.min(40 / transform.scale, (right - left) / 4, (bottom - top) / 4),
    MIN_BOX_SIZE,
  );
  drawBox(translateBox([-radius, -radius, radius, radius], (left + right) / 2, (top + bottom) / 2));
}

/** `steps` is the change of x1, y1, x2 and y2, in key steps. */
const createNudgeCommand = (label, key, steps) => ({
  label,
  keys: [key],
  isEnabled: getSelectedFace,
  run: () => {
    const { id, box } = getSelectedFace();
    const step = Math.max(Math.max(box[2] - box[0], box[3] - box[1]) * NUDGE_FRACTION, 1);
    setBox(
      id,
      box.map((value, index) => value + steps[index] * step),
    );
  },
});
const hasSelectedFace = () => getSelectedFace() ?? getSelectedTrack();
const hasSelection = () => hasSelectedFace() ?? state.selection?.suggestion;

/** Apply an action to the selected face, or `handleSuggestions` to the selected suggestion. */
function editSelection(action, handleSuggestions) {
  const { suggestion, faceId } = state.selection;
  return suggestion ? handleSuggestions([suggestion]) : editFace(action, faceId);
}

registerCommands("Faces", "editor", {
  "select-next": {
    label: "Select the next face",
    keys: ["N"],
    repeats: true,
    isEnabled: () => state.frame,
    run: () => selectAdjacent(1),
  },
  "select-previous": {
    label: "Select the previous face",
    keys: ["P"],
    repeats: true,
    isEnabled: () => state.frame,
    run: () => selectAdjacent(-1),
  },
  "clear-selection": {
    label: "Clear the selection",
    keys: ["Escape"],
    run: () => updateState({ selection: null }),
  },
  keep: {
    label: "Keep visible",
    keys: ["V"],
    isEnabled: hasSelectedFace,
    isPressed: () => getSelectedFace()?.keep,
    run: () => editSelection("keep"),
  },
  cover: {
    label: "Cover",
    keys: ["C"],
    isEnabled: hasSelection,
    isPressed: () => getSelectedFace() && !getSelectedFace().keep,
    run: () => editSelection("cover", coverSuggestions),
  },
  delete: {
    label: "Delete or dismiss",
    keys: ["Delete", "Backspace"],
    isEnabled: hasSelection,
    run: () => editSelection("delete", dismissSuggestions),
  },
  split: {
    label: "Split the track at this frame",
    keys: ["X"],
    isEnabled: () => {
      const segments = getCurrentFile()?.is_video && getSelectedTrack()?.segments;
      return (
        segments && segments[0][0] < state.frame?.index && state.frame.index < segments.at(-1)[1]
      );
    },
    run: splitTrack,
  },
});
registerCommands("Boxes", "editor", {
  "add-box": {
    label: "Add a box in the center",
    keys: ["B"],
    isEnabled: () => state.frame,
    run: addCenteredBox,
  },
  "move-left": createNudgeCommand("Move left", "Shift+ArrowLeft", [-1, 0, -1, 0]),
  "move-right": createNudgeCommand("Move right", "Shift+ArrowRight", [1, 0, 1, 0]),
  "move-up": createNudgeCommand("Move up", "Shift+ArrowUp", [0, -1, 0, -1]),
  "move-down": createNudgeCommand("Move down", "Shift+ArrowDown", [0, 1, 0, 1]),
  widen: createNudgeCommand("Wider", "Shift+D", [-0.5, 0, 0.5, 0]),
  narrow: createNudgeCommand("Narrower", "Shift+A", [0.5, 0, -0.5, 0]),
  heighten: createNudgeCommand("Taller", "Shift+W", [0, -0.5, 0, 0.5]),
  shorten: createNudgeCommand("Shorter", "Shift+S", [0, 0.5, 0, -0.5]),
});
