// Loading state from the server: the file list, and the current file's frames.

import { getFramePath, requestBitmap, requestJson } from "./api.js";
import { clamp, hideToast } from "./dom.js";
import { getCurrentFile, hasTimeline, listVisibleFiles, state, updateState } from "./state.js";

const PREVIEW_SIZE = 2048;
const PLAYBACK_PREVIEW_SIZE = 1280;
const DEFAULT_FRAME_RATE = 5;
/** A frame that stays on screen for this long is searched for suggestions. */
const CANDIDATE_DELAY_MILLISECONDS = 600;

let prefetched = null;
let frameLoad = null;
let isFrameStale = false;
let timelineRequestId = 0;
let playbackId = 0;
let candidateTimer;

/** Videos must be watched, so they come first. Files that are unranked or failed come last. */
function getPriority(file) {
  if (file.error) return -2;
  return (file.is_video ? 1e9 : 0) + (file.risk ?? -1);
}

export async function refreshServerState() {
  const server = await requestJson("GET", `/state?after_revision=${state.server?.revision ?? 0}`);
  if (server.revision < (state.server?.revision ?? 0)) return;
  const previous = getCurrentFile();
  for (const file of server.files) state.files.set(file.id, file);
  if (server.files.length) {
    state.sortedFiles = [...state.files.values()].sort((a, b) => getPriority(b) - getPriority(a));
  }
  updateState({ server, isConnected: true, redactor: state.redactor ?? server.redactor });

  const file = getCurrentFile();
  if (!file) {
    const savedFile = state.files.get(Number(sessionStorage.getItem("fileId")));
    const firstFile = savedFile ?? findUncheckedFile() ?? state.sortedFiles[0];
    if (firstFile) openFile(firstFile.id);
  } else if (file !== previous) {
    // A video's first frame is provisional until the tracker has seen the next ones.
    if (!state.frame || state.frame.suggestions === null || previous.frame_count === 1) loadFrame();
    loadTimeline();
  }
}

export function findUncheckedFile() {
  return state.sortedFiles.find(
    (file) => !file.is_checked && !file.error && file.id !== state.fileId,
  );
}

export function getAdjacentFile(offset) {
  const files = listVisibleFiles();
  return files[files.findIndex(({ id }) => id === state.fileId) + offset];
}

export function openFile(fileId, frameIndex = 0) {
  if (fileId !== state.fileId) {
    updateState({ frame: null, frameError: null, timeline: null, selection: null, range: null });
    updateState({ fileId, isOriginalShown: false });
    hideToast();
    sessionStorage.setItem("fileId", fileId);
    // A failed connection is reported by the next poll.
    requestJson("POST", `/files/${fileId}/focus`).catch(() => {});
    loadTimeline();
  }
  return seekFrame(frameIndex);
}

export function seekFrame(frameIndex) {
  const lastIndex = Math.max(getCurrentFile().frame_count - 1, 0);
  updateState({ frameIndex: clamp(frameIndex, 0, lastIndex), isPlaying: false });
  return loadFrame();
}

/** Load the requested frame. Calls during a load are coalesced into one further load. */
export function loadFrame() {
  isFrameStale = true;
  frameLoad ??= (async () => {
    while (isFrameStale) {
      isFrameStale = false;
      await fetchFrame();
    }
    frameLoad = null;
  })();
  return frameLoad;
}

async function fetchFrame() {
  const { fileId, frameIndex, isOriginalShown } = state;
  const file = getCurrentFile();
  clearTimeout(candidateTimer);
  if (!file?.frame_count || file.error) return;
  try {
    const requests = [
      requestJson("GET", getFramePath(fileId, frameIndex)),
      takePreview(fileId, frameIndex).bitmap,
    ];
    if (state.isPlaying && frameIndex + 1 < file.frame_count)
      prefetchPreview(fileId, frameIndex + 1);
    const [frame, bitmap] = await Promise.all(requests);
    if (fileId !== state.fileId) return bitmap.close();
    state.frame?.bitmap.close();
    Object.assign(frame, { fileId, index: frameIndex, bitmap, isOriginal: isOriginalShown });
    const suggestionBox = String(state.selection?.suggestion?.box);
    const suggestion = frame.suggestions?.find(({ box }) => String(box) === suggestionBox);
    if (state.selection?.suggestion) state.selection = suggestion ? { suggestion } : null;
    updateState({ frame, frameError: null });
    const nextFile = getAdjacentFile(1);
    if (!hasTimeline() && nextFile?.is_detected && !nextFile.is_video)
      prefetchPreview(nextFile.id, 0);
    if (frame.suggestions === null && file.is_video) {
      candidateTimer = setTimeout(detectCandidates, CANDIDATE_DELAY_MILLISECONDS, frame);
    }
  } catch (error) {
    if (fileId === state.fileId) updateState({ frameError: error.message, isPlaying: false });
  }
}

/** Return the prefetched preview if it is still valid, and otherwise request it. */
function takePreview(fileId, frameIndex) {
  const path = `${getFramePath(fileId, frameIndex)}/preview`;
  const parameters = {
    max_size: state.isPlaying ? PLAYBACK_PREVIEW_SIZE : PREVIEW_SIZE,
    original: state.isOriginalShown,
  };
  const key = JSON.stringify([path, parameters, state.editVersion]);
  if (key !== prefetched?.key) return { key, bitmap: requestBitmap(path, parameters) };
  const preview = prefetched;
  prefetched = null;
  return preview;
}

function prefetchPreview(fileId, frameIndex) {
  const preview = takePreview(fileId, frameIndex);
  preview.bitmap.catch(() => {}); // The error is shown if the frame is opened.
  prefetched?.bitmap.then(
    (bitmap) => bitmap.close(),
    () => {},
  );
  prefetched = preview;
}

async function detectCandidates(frame) {
  if (frame !== state.frame) return;
  try {
    await requestJson("POST", `${getFramePath(frame.fileId, frame.index)}/candidates`);
    if (frame === state.frame) await loadFrame();
  } catch (error) {
    if (frame === state.frame) updateState({ frameError: error.message });
  }
}

export async function loadTimeline() {
  const file = getCurrentFile();
  const requestId = ++timelineRequestId;
  if (!hasTimeline(file) || !file.frame_count || file.error) return;
  try {
    const timeline = await requestJson("GET", `/files/${file.id}/tracks`);
    if (requestId === timelineRequestId) updateState({ timeline });
  } catch (error) {
    if (requestId === timelineRequestId) updateState({ frameError: error.message });
  }
}

export const getFrameRate = () => state.timeline?.frame_rate ?? DEFAULT_FRAME_RATE;

/** Play every frame, slower than real time if necessary: a skipped frame would go unchecked. */
export async function togglePlayback() {
  const id = ++playbackId;
  if (state.isPlaying) return seekFrame(state.frame.index);
  const getBounds = () => state.range ?? [0, getCurrentFile().frame_count];
  const [start, stop] = getBounds();
  if (state.frameIndex < start || state.frameIndex >= stop - 1) await seekFrame(start);
  updateState({ isPlaying: true });
  let deadline = performance.now();
  while (state.isPlaying && id === playbackId) {
    if (state.frameIndex + 1 >= getBounds()[1]) return seekFrame(state.frameIndex);
    deadline = Math.max(deadline + 1000 / getFrameRate(), performance.now());
    updateState({ frameIndex: state.frameIndex + 1 });
    await loadFrame();
    await new Promise((resolve) => setTimeout(resolve, deadline - performance.now()));
  }
}

export function showOriginal(isOriginalShown) {
  updateState({ isOriginalShown });
  return loadFrame();
}
