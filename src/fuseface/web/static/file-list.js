// The sidebar: progress, and the files in order of risk.

import { checkAndAdvance, setChecked } from "./actions.js";
import { registerCommands } from "./commands.js";
import {
  createElement,
  createIcon,
  formatCount,
  formatNumber,
  formatPercent,
  getElement,
  renderOnChange,
  setText,
} from "./dom.js";
import { getAdjacentFile, openFile } from "./navigation.js";
import { getCurrentFile, listVisibleFiles, state, subscribe, updateState } from "./state.js";
import { VirtualList } from "./virtual-list.js";

const ROW_HEIGHT = 50;
/** A risk estimates the number of missed faces. */
const RISK_LEVELS = [
  { minRisk: 1, label: "High", tone: "danger" },
  { minRisk: 0.25, label: "Medium", tone: "warning" },
  { minRisk: 0, label: "Low", tone: "muted" },
];

function describeFile(file) {
  if (file.error) return "Cannot be read";
  if (!file.is_detected) {
    if (!file.frame_count || !file.expected_frame_count) return "Waiting for detection";
    return `Detecting, ${formatPercent(Math.min(file.frame_count / file.expected_frame_count, 0.99))}`;
  }
  return [
    formatCount(file.face_count, file.is_video ? "track" : "face"),
    file.kept_count && `${file.kept_count} kept`,
    file.suggestion_count && `${file.suggestion_count} suggested`,
  ]
    .filter(Boolean)
    .join(" · ");
}

function createBadge(file) {
  if (file.error || file.is_checked) return null;
  if (file.is_video) return createElement("span", { class: "badge muted" }, "Video");
  if (file.risk === null) return null;
  const { label, tone } = RISK_LEVELS.find(({ minRisk }) => file.risk >= minRisk);
  const description = `${label} risk of a missed face`;
  return createElement(
    "span",
    { class: `badge ${tone}`, role: "img", title: description, "aria-label": description },
    label,
  );
}

function createMark(file) {
  if (file.error) return createElement("span", { class: "danger" }, createIcon("alert"));
  const attributes = {
    class: `check-mark ${file.is_checked ? "checked" : ""}`,
    role: "img",
    "aria-label": file.is_checked ? "Checked" : "Not checked",
  };
  return createElement("span", attributes, file.is_checked && createIcon("check"));
}

function createRow(file) {
  const details = createElement(
    "span",
    { class: `file-details truncate ${file.error ? "danger" : "muted"}` },
    describeFile(file),
  );
  const text = createElement(
    "span",
    {},
    createElement("span", { class: "file-name truncate" }, createElement("bdi", {}, file.name)),
    createElement("span", { class: "row" }, details, createBadge(file)),
  );
  const attributes = {
    class: "file",
    title: file.name,
    "aria-current": file.id === state.fileId,
    onclick: () => openFile(file.id),
  };
  return [createElement("button", attributes, createMark(file), text)];
}

function describeAnalysis(files) {
  if (!state.server || state.server.is_discovering) return "Finding files…";
  const formatProgress = (isDone) =>
    `${formatNumber(files.filter(isDone).length)} of ${formatNumber(files.length)}`;
  if (!files.every((file) => file.is_detected))
    return `Detecting, ${formatProgress((file) => file.is_detected)}`;
  if (files.some((file) => file.risk === null))
    return `Ranking, ${formatProgress((file) => file.risk !== null)}`;
  return files.length ? "Riskiest first" : "";
}

const list = new VirtualList(getElement("file-list"), ROW_HEIGHT, createRow, (file) =>
  JSON.stringify([file, file.id === state.fileId]),
);
const revealCurrentFile = renderOnChange((fileId) =>
  list.scrollToIndex(listVisibleFiles().findIndex(({ id }) => id === fileId)),
);

subscribe(() => {
  const readableFiles = state.sortedFiles.filter((file) => !file.error);
  const checkedCount = readableFiles.filter((file) => file.is_checked).length;
  setText(
    getElement("checked-count"),
    `${formatNumber(checkedCount)} of ${formatNumber(readableFiles.length)} checked`,
  );
  getElement("checked-progress").value = checkedCount / Math.max(readableFiles.length, 1);
  setText(getElement("analysis-status"), describeAnalysis(readableFiles));
  list.setItems(listVisibleFiles());
  revealCurrentFile(state.fileId, state.isUncheckedOnly);
});

const createStepCommand = (label, keys, offset) => ({
  label,
  keys,
  repeats: true,
  isEnabled: () => getAdjacentFile(offset),
  run: () => openFile(getAdjacentFile(offset).id),
});
/** A file that is not on screen cannot have been checked. */
const canCheck = () => getCurrentFile()?.is_detected && state.frame && !state.frameError;

registerCommands("Files", null, {
  "next-file": createStepCommand("Next file", ["J"], 1),
  "previous-file": createStepCommand("Previous file", ["K"], -1),
  "toggle-unchecked-only": {
    label: "List only unchecked files",
    keys: ["U"],
    isPressed: () => state.isUncheckedOnly,
    run: () => updateState({ isUncheckedOnly: !state.isUncheckedOnly }),
  },
});
registerCommands("Files", "editor", {
  "check-and-advance": {
    label: "Mark as checked, open the next",
    keys: ["Enter"],
    isEnabled: canCheck,
    run: checkAndAdvance,
  },
  "toggle-checked": {
    label: "Toggle the checked mark",
    keys: ["M"],
    isEnabled: canCheck,
    isPressed: () => getCurrentFile()?.is_checked,
    run: () => setChecked(state.fileId, !getCurrentFile().is_checked),
  },
});
