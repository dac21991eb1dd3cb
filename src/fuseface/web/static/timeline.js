// The timeline of a video or a multi-frame image: a ruler, a range, and a row for each track.

import { registerCommands } from "./commands.js";
import {
  clamp,
  createElement,
  createIcon,
  formatCount,
  formatNumber,
  formatPercent,
  formatTime,
  getElement,
  renderOnChange,
  setStyle,
  setText,
} from "./dom.js";
import { getFrameRate, seekFrame, togglePlayback } from "./navigation.js";
import {
  FIRST_MANUAL_ID,
  formatFaceName,
  getCurrentFile,
  hasTimeline,
  state,
  subscribe,
  updateState,
} from "./state.js";
import { VirtualList } from "./virtual-list.js";

const ROW_HEIGHT = 22;
const MIN_WINDOW_LENGTH = 20;
const INITIAL_WINDOW_LENGTH = 750;
const MAX_TICK_COUNT = 8;
const TICK_SECONDS = [0.1, 0.2, 0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];

const ruler = getElement("ruler");
/** The frames in view. The window follows the playhead. */
let windowStart = 0;
let windowLength = INITIAL_WINDOW_LENGTH;
let listedTracks = [];

function getTotalFrameCount() {
  const file = getCurrentFile();
  return Math.max(file.frame_count, file.is_detected ? 1 : (file.expected_frame_count ?? 1));
}

const getVisibleLength = () => Math.min(windowLength, getTotalFrameCount());

const toPercent = (frameCount) => `${(100 * frameCount) / getVisibleLength()}%`;

const getSpanStyle = (start, stop) => ({
  left: toPercent(start - windowStart),
  width: toPercent(stop - start),
});

const getMarkerStyle = (frameIndex) => ({ left: toPercent(frameIndex + 0.5 - windowStart) });

const isInWindow = ([start, stop]) =>
  start < windowStart + getVisibleLength() && stop > windowStart;

function getPointerFrame({ clientX }) {
  const { left, width } = ruler.getBoundingClientRect();
  const offset = clamp(
    Math.floor(((clientX - left) / width) * getVisibleLength()),
    0,
    getVisibleLength() - 1,
  );
  return Math.min(windowStart + offset, getCurrentFile().frame_count - 1);
}

/** Select a track. By default, seek to its best frame unless it is in the current one. */
function selectTrack(track, frameIndex) {
  const isPresent = track.segments.some(
    ([start, stop]) => start <= state.frameIndex && state.frameIndex < stop,
  );
  updateState({ selection: { faceId: track.id } });
  seekFrame(frameIndex ?? (isPresent ? state.frameIndex : track.frame));
}

function createTrackRow(track) {
  const isKept = track.segments.some(([, , keep]) => keep);
  const status = isKept ? "kept" : track.id < FIRST_MANUAL_ID && formatPercent(track.score);
  const label = createElement(
    "button",
    {
      class: "track-label",
      "aria-pressed": track.id === state.selection?.faceId,
      onclick: () => selectTrack(track),
    },
    formatFaceName(track.id),
    createElement(
      "span",
      { class: isKept ? "success" : "muted", title: isKept ? "Kept visible" : "Highest score" },
      status,
    ),
  );
  const segments = track.segments
    .filter(isInWindow)
    .map(([start, stop, keep]) =>
      createElement("span", {
        class: "segment",
        "data-state": keep ? "kept" : "covered",
        style: getSpanStyle(start, stop),
      }),
    );
  const keyframes = track.keyframes.map((index) =>
    createElement("span", { class: "keyframe", style: getMarkerStyle(index) }),
  );
  const onclick = (event) => selectTrack(track, getPointerFrame(event));
  return [label, createElement("div", { class: "lane", onclick }, ...segments, ...keyframes)];
}

const getRowKey = (track) =>
  JSON.stringify([
    state.fileId,
    track,
    track.id === state.selection?.faceId,
    windowStart,
    getVisibleLength(),
  ]);
const list = new VirtualList(getElement("track-list"), ROW_HEIGHT, createTrackRow, (track) =>
  getCurrentFile() ? getRowKey(track) : "",
);

function createTicks(length) {
  const frameRate = state.timeline?.frame_rate;
  const seconds =
    TICK_SECONDS.find((each) => each * frameRate * MAX_TICK_COUNT >= length) ?? TICK_SECONDS.at(-1);
  const step = frameRate ? seconds * frameRate : Math.ceil(length / MAX_TICK_COUNT);
  const ticks = [];
  for (
    let index = Math.ceil(windowStart / step) * step;
    index < windowStart + length;
    index += step
  ) {
    const label = frameRate
      ? formatTime(index / frameRate, seconds < 1 ? 1 : 0)
      : formatNumber(index + 1);
    ticks.push(
      createElement(
        "span",
        { class: "tick", style: { left: toPercent(index - windowStart) } },
        label,
      ),
    );
  }
  return ticks;
}

const renderLanes = renderOnChange((timeline, start, length, frameCount, faceId) => {
  const markers = (timeline?.suggestion_frames ?? [])
    .filter((index) => isInWindow([index, index + 1]))
    .map((index) =>
      createElement("span", {
        class: "suggestion-marker",
        "data-state": "suggested",
        title: "Has suggestions",
        style: getMarkerStyle(index),
      }),
    );
  const undetected = createElement("span", {
    class: "undetected",
    title: "Not detected yet",
    style: { left: toPercent(Math.max(frameCount - start, 0)) },
  });
  ruler.replaceChildren(undetected, ...createTicks(length), ...markers);
  listedTracks = (timeline?.tracks ?? []).filter(
    (track) => track.id === faceId || track.segments.some(isInWindow),
  );
  list.setItems(listedTracks);
  setText(
    getElement("track-count"),
    formatCount(listedTracks.length, getCurrentFile().is_video ? "track" : "face"),
  );
});
const revealSelectedTrack = renderOnChange((index) => list.scrollToIndex(index));
const renderPlayIcon = renderOnChange((isPlaying) =>
  getElement("play-button").replaceChildren(createIcon(isPlaying ? "pause" : "play")),
);

subscribe(() => {
  const { frame, frameIndex, range, timeline } = state;
  const file = getCurrentFile();
  getElement("timeline").hidden = !hasTimeline() || Boolean(file.error);
  if (getElement("timeline").hidden) return;
  const length = getVisibleLength();
  if (!isInWindow([frameIndex, frameIndex + 1])) windowStart = frameIndex - Math.floor(length / 10);
  windowStart = clamp(windowStart, 0, getTotalFrameCount() - length);
  renderLanes(timeline, windowStart, length, file.frame_count, state.selection?.faceId);
  revealSelectedTrack(listedTracks.findIndex(({ id }) => id === state.selection?.faceId));
  renderPlayIcon(state.isPlaying);

  const position = `Frame ${formatNumber((frame?.index ?? 0) + 1)} of ${formatNumber(getTotalFrameCount())}`;
  setText(
    getElement("position"),
    file.is_video ? `${formatTime(frame?.time ?? 0)} · ${position}` : position,
  );
  Object.assign(ruler, { ariaValueNow: frameIndex + 1, ariaValueMax: file.frame_count });
  setStyle(getElement("playhead"), getMarkerStyle(frameIndex));
  getElement("range-marker").hidden = !range;
  if (range) setStyle(getElement("range-marker"), getSpanStyle(...range));
  setText(
    getElement("range-label"),
    range ? `Frames ${formatNumber(range[0] + 1)} to ${formatNumber(range[1])}` : "No range",
  );
});

ruler.addEventListener("pointerdown", (event) => {
  if (!state.frame) return;
  const anchor = getPointerFrame(event);
  const handleMove = (moveEvent) => {
    const index = getPointerFrame(moveEvent);
    if (event.shiftKey)
      updateState({ range: [Math.min(anchor, index), Math.max(anchor, index) + 1] });
    seekFrame(index);
  };
  ruler.setPointerCapture(event.pointerId);
  ruler.addEventListener("pointermove", handleMove);
  ruler.addEventListener(
    "lostpointercapture",
    () => ruler.removeEventListener("pointermove", handleMove),
    { once: true },
  );
  handleMove(event);
});

function zoomTimeline(factor) {
  const length = getVisibleLength();
  windowLength = Math.max(Math.round(length * factor), MIN_WINDOW_LENGTH);
  windowStart = Math.round(
    state.frameIndex - ((state.frameIndex - windowStart) * getVisibleLength()) / length,
  );
  updateState();
}

function selectAdjacentTrack(offset) {
  const index = listedTracks.findIndex(({ id }) => id === state.selection?.faceId);
  if (listedTracks.length)
    selectTrack(listedTracks[clamp(index + offset, 0, listedTracks.length - 1)]);
}

function setRangeStart() {
  const stop = state.range?.[1] > state.frameIndex ? state.range[1] : getCurrentFile().frame_count;
  updateState({ range: [state.frameIndex, stop] });
}

function setRangeEnd() {
  const start = state.range?.[0] <= state.frameIndex ? state.range[0] : 0;
  updateState({ range: [start, state.frameIndex + 1] });
}

const isReady = () => hasTimeline() && state.frame;
const findSuggestionFrame = () =>
  state.timeline?.suggestion_frames.find((index) => index > state.frameIndex) ??
  state.timeline?.suggestion_frames[0];
const createCommand = (label, key, run, options = {}) => ({
  label,
  keys: [key],
  run,
  repeats: true,
  isEnabled: isReady,
  ...options,
});
const seekBy = (offset) => seekFrame(state.frameIndex + Math.round(offset));

registerCommands("Video", "editor", {
  "toggle-playback": createCommand("Play or pause", "Space", togglePlayback, { repeats: false }),
  "previous-frame": createCommand("Previous frame", "ArrowLeft", () => seekBy(-1)),
  "next-frame": createCommand("Next frame", "ArrowRight", () => seekBy(1)),
  "previous-second": createCommand("Back one second", "PageUp", () => seekBy(-getFrameRate())),
  "next-second": createCommand("Forward one second", "PageDown", () => seekBy(getFrameRate())),
  "first-frame": createCommand("First frame", "Home", () => seekFrame(0)),
  "last-frame": createCommand("Last frame", "End", () => seekFrame(Infinity)),
  "next-suggestion": createCommand("Next frame with suggestions", "F", () =>
    seekFrame(findSuggestionFrame() ?? state.frameIndex),
  ),
  "previous-track": createCommand("Previous track", "ArrowUp", () => selectAdjacentTrack(-1)),
  "next-track": createCommand("Next track", "ArrowDown", () => selectAdjacentTrack(1)),
  "set-range-start": createCommand("Start the range here", "[", setRangeStart),
  "set-range-end": createCommand("End the range here", "]", setRangeEnd),
  "clear-range": createCommand("Clear the range", "R", () => updateState({ range: null }), {
    isEnabled: () => state.range,
  }),
  "timeline-zoom-in": createCommand("Zoom the timeline in", "Z", () => zoomTimeline(0.5)),
  "timeline-zoom-out": createCommand("Zoom the timeline out", "Shift+Z", () => zoomTimeline(2)),
});
