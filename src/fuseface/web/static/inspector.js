// The inspector: the selection, the suggestions and the redaction settings.

import { coverSuggestions, dismissSuggestions, setRedactor } from "./actions.js";
import { registerCommands } from "./commands.js";
import { createCrop } from "./crops.js";
import {
  clamp,
  createElement,
  createIcon,
  formatPercent,
  getElement,
  renderOnChange,
  setText,
} from "./dom.js";
import {
  formatFaceName,
  getCurrentFile,
  getSelectedFace,
  getSelectedTrack,
  hasTimeline,
  state,
  subscribe,
  updateState,
} from "./state.js";
import { revealBox } from "./viewport.js";

const MARGIN_STEP = 0.05;
const PROPAGATION_HINTS = {
  follow: "It is tracked in both directions, for up to 5 s or through the range.",
  keyframes: "Draw it again in another frame, and the frames between are interpolated.",
  hold: "It stays in position through the range, or the whole file.",
};

function describeSelection(face, track, suggestion) {
  if (suggestion) return `Not covered · score ${formatPercent(suggestion.score)}`;
  if (!face) return "Not in this frame";
  const origin = face.landmarks
    ? face.score
      ? `score ${formatPercent(face.score)}`
      : "inferred"
    : face.score
      ? "drawn"
      : "propagated";
  const scope = state.range ? "the range" : "the whole track";
  return `${face.keep ? "Kept" : "Covered"} · ${origin}${track ? `. Actions apply to ${scope}.` : ""}`;
}

const renderSelectionCrop = renderOnChange((key) => {
  getElement("selection-crop").replaceChildren(...(key ? [createCrop(...JSON.parse(key))] : []));
});

function renderSelection() {
  const [face, track, suggestion] = [
    getSelectedFace(),
    getSelectedTrack(),
    state.selection?.suggestion,
  ];
  const item = suggestion ?? track ?? face;
  getElement("selection").hidden = !item;
  getElement("selection-empty").hidden = Boolean(item);
  renderSelectionCrop(
    item &&
      state.frame &&
      JSON.stringify([state.fileId, item.frame ?? state.frame.index, item.box]),
  );
  if (!item) return;
  setText(getElement("selection-name"), suggestion ? "Suggestion" : formatFaceName(item.id));
  setText(getElement("selection-details"), describeSelection(face, track, suggestion));
  setText(getElement("delete-button"), suggestion ? "Dismiss" : "Delete");
  getElement("split-button").hidden = !getCurrentFile().is_video;
}

function createSuggestionTile(suggestion, index) {
  const name = `suggestion ${index + 1}, score ${formatPercent(suggestion.score)}`;
  const createButton = (className, label, handleSuggestions, content) => {
    const onclick = () => {
      revealBox(suggestion.box);
      handleSuggestions([suggestion]);
    };
    return createElement(
      "button",
      { class: className, title: label, "aria-label": label, onclick },
      content,
    );
  };
  const crop = createCrop(state.fileId, state.frame.index, suggestion.box);
  return createElement(
    "div",
    { class: "tile" },
    createButton("thumbnail", `Cover ${name}`, coverSuggestions, crop),
    createButton("remove", `Dismiss ${name}`, dismissSuggestions, createIcon("close")),
  );
}

const renderSuggestionTiles = renderOnChange((key) => {
  getElement("suggestions").replaceChildren(
    ...(key ? state.frame.suggestions.map(createSuggestionTile) : []),
  );
});

function describeSuggestions() {
  if (!state.frame) return "";
  if (state.isPlaying) return "Pause to search this frame.";
  if (!state.frame.suggestions) return "Searching with the accurate model…";
  if (!state.frame.suggestions.length) return "None. Still look for faces that both models missed.";
  return "These may be faces, and are not covered. Click one to cover it.";
}

const marginInput = getElement("margin");

subscribe(() => {
  const { frame, redactor } = state;
  renderSelection();
  renderSuggestionTiles(
    frame?.suggestions &&
      !state.isPlaying &&
      JSON.stringify([frame.fileId, frame.index, frame.suggestions]),
  );
  setText(getElement("suggestions-status"), describeSuggestions());
  getElement("propagation-section").hidden = !hasTimeline();
  setText(getElement("propagation-hint"), PROPAGATION_HINTS[state.propagation]);
  marginInput.value = redactor?.margin ?? 0;
  setText(getElement("margin-value"), redactor ? formatPercent(redactor.margin) : "");
});

marginInput.addEventListener("input", () => setRedactor({ margin: marginInput.valueAsNumber }));
marginInput.addEventListener("pointerup", () => marginInput.blur());

const hasSuggestions = () => state.frame?.suggestions?.length;
const createSettingCommand = (label, key, name, value) => ({
  label,
  keys: [key],
  isPressed: () => state.redactor?.[name] === value,
  run: () => setRedactor({ [name]: value }),
});
const createMarginCommand = (label, key, step) => ({
  label,
  keys: [key],
  repeats: true,
  run: () =>
    setRedactor({
      margin: Number(clamp(state.redactor.margin + step, 0, Number(marginInput.max)).toFixed(2)),
    }),
});
const createPropagationCommand = (label, key, propagation) => ({
  label,
  keys: [key],
  isEnabled: hasTimeline,
  isPressed: () => state.propagation === propagation,
  run: () => updateState({ propagation }),
});

registerCommands("Faces", "editor", {
  "cover-suggestions": {
    label: "Cover all suggestions",
    keys: ["Shift+C"],
    isEnabled: hasSuggestions,
    run: () => coverSuggestions(state.frame.suggestions),
  },
  "dismiss-suggestions": {
    label: "Dismiss all suggestions",
    keys: ["Shift+X"],
    isEnabled: hasSuggestions,
    run: () => dismissSuggestions(state.frame.suggestions),
  },
});
registerCommands("Boxes", "editor", {
  "propagation-follow": createPropagationCommand("A drawn box follows its content", "7", "follow"),
  "propagation-keyframes": createPropagationCommand("A drawn box is a keyframe", "8", "keyframes"),
  "propagation-hold": createPropagationCommand("A drawn box holds its position", "9", "hold"),
});
registerCommands("Redaction", "editor", {
  "style-blur": createSettingCommand("Blur", "1", "style", "blur"),
  "style-pixelate": createSettingCommand("Pixelate", "2", "style", "pixelate"),
  "style-fill": createSettingCommand("Fill", "3", "style", "fill"),
  "shape-ellipse": createSettingCommand("Ellipse", "4", "shape", "ellipse"),
  "shape-box": createSettingCommand("Box", "5", "shape", "box"),
  "cover-face": createSettingCommand("Cover the face", "Shift+F", "cover", "face"),
  "cover-head": createSettingCommand("Cover the whole head", "Shift+H", "cover", "head"),
  "decrease-margin": createMarginCommand("Smaller margin", ",", -MARGIN_STEP),
  "increase-margin": createMarginCommand("Larger margin", ".", MARGIN_STEP),
});
