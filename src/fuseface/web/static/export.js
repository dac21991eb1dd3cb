// The export dialog: what was not checked, the options, progress and the outcome.

import { waitForWrites } from "./actions.js";
import { requestJson } from "./api.js";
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
import { refreshServerState } from "./navigation.js";
import { state, subscribe, updateState } from "./state.js";

const MAX_LISTED_COUNT = 200;
const ICONS = { success: "check", warning: "alert", danger: "alert", muted: "eye" };
const TITLES = {
  idle: "Export",
  waiting: "Exporting",
  running: "Exporting",
  finished: "Export finished",
  cancelled: "Export cancelled",
  failed: "Export failed",
};

const dialog = getElement("export-dialog");
/** False until an export starts or is seen running, so that an earlier outcome is not shown. */
let isOutcomeCurrent = false;
let requestError = null;

export const isExporting = () => ["waiting", "running"].includes(state.server?.export.phase);

const sumField = (files, name) => files.reduce((sum, file) => sum + file[name], 0);

/** Return `[tone, title, lines]` for each finding about the review. */
function summarizeReview(phase) {
  const files = state.sortedFiles.filter((file) => !file.error);
  const unreadable = state.sortedFiles.filter((file) => file.error);
  const unchecked = files.filter((file) => !file.is_checked);
  const suggested = files.filter((file) => file.suggestion_count);
  const kept = files.filter((file) => file.kept_count);
  const unrankedCount = files.filter((file) => file.risk === null).length;
  const formatLines = (items, name) => items.map((file) => `${file.name} (${file[name]})`);
  return [
    unchecked.length
      ? [
          "warning",
          `${formatNumber(unchecked.length)} of ${formatCount(files.length, "file")} not checked`,
          unchecked.map((file) => file.name),
        ]
      : ["success", "Every file is checked", []],
    suggested.length && [
      "warning",
      `${formatCount(sumField(suggested, "suggestion_count"), "suggestion")} neither covered nor dismissed`,
      formatLines(suggested, "suggestion_count"),
    ],
    unrankedCount && [
      "warning",
      `${formatCount(unrankedCount, "file")} not yet searched for suggestions`,
      [],
    ],
    kept.length && [
      "muted",
      `${formatCount(sumField(kept, "kept_count"), "face")} kept visible`,
      formatLines(kept, "kept_count"),
    ],
    phase === "idle" &&
      unreadable.length && [
        "danger",
        `${formatCount(unreadable.length, "file")} cannot be read, and will not be exported`,
        unreadable.map((file) => file.name),
      ],
  ];
}

function summarizeOutcome(status) {
  // The server's messages name the `overwrite` parameter, which is a checkbox here.
  const formatLines = (items) =>
    items.map(
      ({ file, message }) =>
        `${file}: ${message.replace(/(add|use) `overwrite`/, "select “Replace”")}`,
    );
  const unchangedText = status.unchanged_count
    ? `, ${formatNumber(status.unchanged_count)} already up to date`
    : "";
  return [
    status.error && ["danger", status.error, []],
    status.failures.length && [
      "danger",
      `${formatCount(status.failures.length, "file")} not exported`,
      formatLines(status.failures),
    ],
    status.written_count + status.unchanged_count && [
      "success",
      `${formatCount(status.written_count, "file")} written${unchangedText}`,
      [],
    ],
    status.notices.length && [
      "warning",
      formatCount(status.notices.length, "notice"),
      formatLines(status.notices),
    ],
  ];
}

const renderSummary = renderOnChange((itemsJson) => {
  const elements = JSON.parse(itemsJson).map(([tone, title, lines]) => {
    const remainder =
      lines.length > MAX_LISTED_COUNT
        ? [`and ${formatNumber(lines.length - MAX_LISTED_COUNT)} more`]
        : [];
    const listItems = [...lines.slice(0, MAX_LISTED_COUNT), ...remainder].map((line) =>
      createElement("li", {}, line),
    );
    const text = createElement(
      "div",
      {},
      createElement("strong", {}, title),
      lines.length && createElement("ul", {}, ...listItems),
    );
    return createElement("div", { class: `summary-item ${tone}` }, createIcon(ICONS[tone]), text);
  });
  getElement("export-summary").replaceChildren(...elements);
});

subscribe(() => {
  if (!dialog.open) return;
  const status = state.server.export;
  const isActive = isExporting();
  isOutcomeCurrent ||= isActive;
  const phase = isOutcomeCurrent ? status.phase : "idle";
  const hasFailures = phase === "finished" && status.failures.length;
  setText(getElement("export-title"), TITLES[phase] + (hasFailures ? " with errors" : ""));
  setText(getElement("export-directory"), state.server.output_directory);
  const items = [
    requestError && ["danger", requestError, []],
    ...(phase === "idle" || isActive ? [] : summarizeOutcome(status)),
    ...summarizeReview(phase),
  ];
  renderSummary(JSON.stringify(items.filter(Boolean)));

  const fraction = Math.min(status.frame_count / Math.max(status.total_frame_count, 1), 1);
  const progressText = `${formatPercent(fraction)} · ${formatNumber(status.written_count + status.unchanged_count)} of ${formatCount(state.files.size, "file")}`;
  getElement("export-progress").hidden = getElement("export-cancel").hidden = !isActive;
  dialog.querySelector("progress").value = fraction;
  setText(
    dialog.querySelector("#export-progress p"),
    phase === "waiting" ? "Waiting for detection to finish…" : progressText,
  );
  getElement("export-options").disabled = getElement("export-start").hidden = isActive;
  getElement("export-close").hidden = isActive;
  setText(getElement("export-start"), phase === "idle" ? "Export" : "Export again");
});

async function sendExportRequest(method, body) {
  try {
    await waitForWrites();
    await requestJson(method, "/export", body);
    await refreshServerState();
    [isOutcomeCurrent, requestError] = [true, null];
  } catch (error) {
    requestError = error.message;
  }
  updateState();
}

export function showExportDialog() {
  [isOutcomeCurrent, requestError] = [false, null];
  dialog.showModal();
  updateState({ isPlaying: false });
}

getElement("export-start").addEventListener("click", () => {
  const inputs = [...dialog.querySelectorAll("input")];
  sendExportRequest("POST", Object.fromEntries(inputs.map(({ name, checked }) => [name, checked])));
});
getElement("export-cancel").addEventListener("click", () => sendExportRequest("DELETE"));
getElement("export-close").addEventListener("click", () => dialog.close());
// An edit during an export would be missing from its outputs, so Escape cancels and does not close.
dialog.addEventListener("keydown", (event) => {
  if (event.key !== "Escape" || !isExporting() || !state.isConnected) return;
  event.preventDefault();
  sendExportRequest("DELETE");
});

registerCommands("General", null, {
  "show-export": {
    label: "Export",
    keys: ["E"],
    isEnabled: () => state.sortedFiles.some((file) => !file.error),
    run: showExportDialog,
  },
});
