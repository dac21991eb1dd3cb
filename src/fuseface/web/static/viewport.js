// The stage's canvas: zoom, pan, and a full-resolution detail of the part in view.

import { getFramePath, requestBitmap } from "./api.js";
import { registerCommands } from "./commands.js";
import {
  clamp,
  formatPercent,
  getElement,
  renderOnChange,
  setMessage,
  setStyle,
  setText,
} from "./dom.js";
import { showOriginal } from "./navigation.js";
import { getCurrentFile, getSelectedFace, state, subscribe, updateState } from "./state.js";

const FIT_PADDING = 16;
const MAX_SCALE = 16;
const ZOOM_STEP = 1.5;
const PAN_STEP = 120;
const DETAIL_DELAY_MILLISECONDS = 120;
/** A key that is held for longer shows the original only until it is released. */
const KEY_HOLD_MILLISECONDS = 300;

const stage = getElement("stage");
const canvas = getElement("canvas");
/** Maps image pixels to CSS pixels of the stage. */
export const transform = { scale: 1, x: 0, y: 0 };
let isFitted = true;
let detail = null;
let detailTimer;

export function toImagePoint({ clientX, clientY }) {
  const { left, top } = stage.getBoundingClientRect();
  return [
    (clientX - left - transform.x) / transform.scale,
    (clientY - top - transform.y) / transform.scale,
  ];
}

/** Return x1, y1, x2, y2 of the part of the image that is in view. */
export function getVisibleRegion() {
  const { scale, x, y } = transform;
  const { width, height } = state.frame;
  return [
    Math.max(Math.floor(-x / scale), 0),
    Math.max(Math.floor(-y / scale), 0),
    Math.min(Math.ceil((stage.clientWidth - x) / scale), width),
    Math.min(Math.ceil((stage.clientHeight - y) / scale), height),
  ];
}

export function panBy(deltaX, deltaY) {
  transform.x += deltaX;
  transform.y += deltaY;
  updateState();
}

/** Center a box if any part of it is out of view. */
export function revealBox([x1, y1, x2, y2]) {
  const [left, top, right, bottom] = getVisibleRegion();
  if (x1 >= left && y1 >= top && x2 <= right && y2 <= bottom) return;
  panBy(
    ((left + right - x1 - x2) / 2) * transform.scale,
    ((top + bottom - y1 - y2) / 2) * transform.scale,
  );
}

function getFitScale() {
  const { width, height } = state.frame;
  const scales = [
    (stage.clientWidth - 2 * FIT_PADDING) / width,
    (stage.clientHeight - 2 * FIT_PADDING) / height,
  ];
  return clamp(Math.min(...scales), 1e-3, MAX_SCALE);
}

function zoomBy(factor, x = stage.clientWidth / 2, y = stage.clientHeight / 2) {
  const scale = clamp(transform.scale * factor, getFitScale(), MAX_SCALE);
  const ratio = scale / transform.scale;
  isFitted = scale === getFitScale();
  Object.assign(transform, {
    scale,
    x: x - (x - transform.x) * ratio,
    y: y - (y - transform.y) * ratio,
  });
  updateState();
}

/** Zoom about the selection if there is one, and otherwise about the center. */
function zoomAtSelection(factor) {
  const box = (state.selection?.suggestion ?? getSelectedFace())?.box;
  if (!box) return zoomBy(factor);
  const getCenter = (offset, low, high) => offset + ((low + high) / 2) * transform.scale;
  zoomBy(factor, getCenter(transform.x, box[0], box[2]), getCenter(transform.y, box[1], box[3]));
}

function constrainTransform() {
  if (isFitted) transform.scale = getFitScale();
  const constrainOffset = (offset, stageLength, imageLength) => {
    const slack = stageLength - imageLength * transform.scale;
    return slack >= 0 ? slack / 2 : clamp(offset, slack - FIT_PADDING, FIT_PADDING);
  };
  transform.x = constrainOffset(transform.x, stage.clientWidth, state.frame.width);
  transform.y = constrainOffset(transform.y, stage.clientHeight, state.frame.height);
}

async function loadDetail(frame) {
  if (frame !== state.frame || state.view !== "editor") return;
  const region = getVisibleRegion();
  const longerSide = Math.max(region[2] - region[0], region[3] - region[1]);
  const maxSize = clamp(Math.ceil(longerSide * transform.scale * devicePixelRatio), 16, 8192);
  const parameters = { region, max_size: maxSize, original: frame.isOriginal };
  // On failure, the preview stays on screen at its own resolution.
  const bitmap = await requestBitmap(
    `${getFramePath(frame.fileId, frame.index)}/preview`,
    parameters,
  ).catch(() => null);
  if (!bitmap || frame !== state.frame) return bitmap?.close();
  detail?.bitmap.close();
  detail = { frame, region, bitmap };
  updateState();
}

const scheduleDetail = renderOnChange((frame, scale) => {
  clearTimeout(detailTimer);
  const isUpscaled = frame.bitmap.width < frame.width * Math.min(scale * devicePixelRatio, 1);
  if (isUpscaled && !state.isPlaying)
    detailTimer = setTimeout(loadDetail, DETAIL_DELAY_MILLISECONDS, frame);
});

const drawFrame = renderOnChange(
  (frame, currentDetail, scale, x, y, stageWidth, stageHeight, pixelRatio) => {
    const [width, height] = [stageWidth, stageHeight].map((length) =>
      Math.round(length * pixelRatio),
    );
    if (canvas.width !== width || canvas.height !== height)
      Object.assign(canvas, { width, height });
    const context = canvas.getContext("2d");
    context.reset();
    if (!frame) return;
    context.scale(pixelRatio, pixelRatio);
    context.transform(scale, 0, 0, scale, x, y);
    context.imageSmoothingQuality = state.isPlaying ? "low" : "medium";
    context.drawImage(frame.bitmap, 0, 0, frame.width, frame.height);
    if (currentDetail?.frame === frame) {
      const [left, top, right, bottom] = currentDetail.region;
      context.drawImage(currentDetail.bitmap, left, top, right - left, bottom - top);
    }
  },
);

function getStageMessage(file) {
  if (!file) {
    if (!state.server || state.server.is_discovering) return { title: "Finding files" };
    return {
      icon: "image",
      title: "No images or videos",
      details:
        "The paths given to fuseface review contain none. Stop it with Ctrl+C, and run it with other paths.",
    };
  }
  if (file.error)
    return {
      icon: "alert",
      title: "This file cannot be read, and will not be exported",
      details: file.error,
    };
  if (state.frameError)
    return { icon: "alert", title: "This frame cannot be shown", details: state.frameError };
  if (!state.frame) return { title: file.frame_count ? "Loading" : "Detecting faces" };
  return state.busyMessage && { title: state.busyMessage };
}

const resetZoom = renderOnChange(() => (isFitted = true));

subscribe(() => {
  const { frame } = state;
  const file = getCurrentFile();
  resetZoom(state.fileId);
  if (state.view !== "editor") return;
  if (frame) constrainTransform();
  const { scale, x, y } = transform;
  drawFrame(frame, detail, scale, x, y, stage.clientWidth, stage.clientHeight, devicePixelRatio);
  if (frame) scheduleDetail(frame, scale, x, y);
  setStyle(getElement("overlay"), { "--scale": scale, "--offset-x": x, "--offset-y": y });
  setMessage(getElement("stage-message"), getStageMessage(file));
  getElement("stage-message").classList.toggle("translucent", Boolean(frame && state.busyMessage));
  getElement("original-badge").hidden = !frame?.isOriginal;
  canvas.ariaLabel = frame
    ? `${frame.isOriginal ? "Original" : "Redacted"} ${file.name}`
    : "No image";
  setText(getElement("file-name"), file?.name ?? "");
  setText(getElement("file-size"), frame ? `${frame.width}×${frame.height}` : "");
  setText(getElement("zoom-level"), frame && !isFitted ? formatPercent(scale) : "Fit");
});

new ResizeObserver(() => updateState()).observe(stage);
stage.addEventListener(
  "wheel",
  (event) => {
    event.preventDefault();
    if (!state.frame) return;
    const { left, top } = stage.getBoundingClientRect();
    // A pinch arrives with Ctrl and small deltas.
    const exponent = -event.deltaY * (event.deltaMode ? 0.05 : event.ctrlKey ? 0.01 : 0.002);
    zoomBy(Math.exp(clamp(exponent, -0.5, 0.5)), event.clientX - left, event.clientY - top);
  },
  { passive: false },
);

const createViewCommand = (label, keys, run) => ({
  label,
  keys,
  run,
  repeats: true,
  isEnabled: () => state.frame,
});

registerCommands("View", "editor", {
  "toggle-original": {
    label: "Show the original (press or hold)",
    keys: ["O"],
    isEnabled: () => state.frame,
    isPressed: () => state.isOriginalShown,
    run: () => showOriginal(!state.isOriginalShown),
    release: (milliseconds) => milliseconds > KEY_HOLD_MILLISECONDS && showOriginal(false),
  },
  "toggle-outlines": {
    label: "Show outlines",
    keys: ["H"],
    isPressed: () => state.areOutlinesShown,
    run: () => updateState({ areOutlinesShown: !state.areOutlinesShown }),
  },
  "zoom-in": createViewCommand("Zoom in", ["+", "="], () => zoomAtSelection(ZOOM_STEP)),
  "zoom-out": createViewCommand("Zoom out", ["-"], () => zoomAtSelection(1 / ZOOM_STEP)),
  "zoom-fit": createViewCommand("Fit to the window", ["0"], () => zoomBy(0)),
  "pan-up": createViewCommand("Pan up", ["W"], () => panBy(0, PAN_STEP)),
  "pan-left": createViewCommand("Pan left", ["A"], () => panBy(PAN_STEP, 0)),
  "pan-down": createViewCommand("Pan down", ["S"], () => panBy(0, -PAN_STEP)),
  "pan-right": createViewCommand("Pan right", ["D"], () => panBy(-PAN_STEP, 0)),
});
