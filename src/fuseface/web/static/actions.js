// The operations that change the review. They are sent one at a time, in order.

import { getFramePath, requestJson } from "./api.js";
import { formatCount, showToast } from "./dom.js";
import {
  findUncheckedFile,
  loadFrame,
  loadTimeline,
  openFile,
  refreshServerState,
} from "./navigation.js";
import { getSelectedFace, getSelectedTrack, hasTimeline, state, updateState } from "./state.js";

let queue = Promise.resolve();

/** Run `send` after the earlier writes, then reload what it may have changed. */
function enqueueWrite(send, { busyMessage = null, changesPreview = true } = {}) {
  updateState({ pendingWriteCount: state.pendingWriteCount + 1 });
  queue = queue.then(async () => {
    updateState({ busyMessage });
    try {
      await send();
      updateState({ hasSaveError: false });
    } catch (error) {
      const hasSaveError = !error.status || error.status >= 500;
      showToast(`${hasSaveError ? "Not saved" : "Not changed"}: ${error.message}.`, true);
      updateState({ hasSaveError });
    }
    if (changesPreview) updateState({ editVersion: state.editVersion + 1 });
    const reloads = changesPreview ? [loadFrame(), loadTimeline()] : [];
    await Promise.allSettled([refreshServerState(), ...reloads]);
    updateState({ pendingWriteCount: state.pendingWriteCount - 1, busyMessage: null });
  });
  return queue;
}

/** `faces` are `{ file_id, face_id, start, stop }`. */
export const editFaces = (action, faces) =>
  enqueueWrite(() => requestJson("POST", "/edits", { action, faces }));

/** Keep, cover or delete a face: its whole track, or its part in the selected range. */
export function editFace(action, faceId) {
  const [start, stop] = state.range ?? [];
  if (action === "delete" && !state.range) updateState({ selection: null });
  return editFaces(action, [{ file_id: state.fileId, face_id: faceId, start, stop }]);
}

export function toggleFace(face) {
  updateState({ selection: { faceId: face.id } });
  const [start, stop] = state.range ?? [0, Infinity];
  if (state.frame.index < start || state.frame.index >= stop) {
    return showToast(
      "This frame is outside the selected range. Clear the range to change the whole track.",
    );
  }
  return editFace(face.keep ? "cover" : "keep", face.id);
}

export function splitTrack() {
  const faces = [
    { file_id: state.fileId, face_id: state.selection.faceId, start: state.frame.index },
  ];
  return enqueueWrite(async () => {
    const step = await requestJson("POST", "/edits", { action: "split", faces });
    if (step.file_id === state.fileId) updateState({ selection: { faceId: step.new_id } });
  });
}

export function setBox(faceId, box) {
  const path = `${getFramePath(state.fileId, state.frame.index)}/faces/${faceId}`;
  // The outline moves at once, so that a repeated key press starts from the new position.
  state.frame.faces = state.frame.faces.map((face) =>
    face.id === faceId ? { ...face, box } : face,
  );
  updateState({ selection: { faceId } });
  return enqueueWrite(() => requestJson("PUT", path, { box }));
}

/** Cover boxes in the current frame, as one step. */
export function addBoxes(boxes, propagation = state.propagation) {
  const { fileId, index } = state.frame;
  const isInRange = state.range && state.range[0] <= index && index < state.range[1];
  const options = { propagation, frame_range: isInRange ? state.range : null };
  const isFollowed = hasTimeline() && propagation === "follow";
  let isAdded = false;
  const send = async () => {
    const reply = await requestJson("POST", `${getFramePath(fileId, index)}/faces`, {
      boxes,
      ...options,
    });
    if (fileId === state.fileId) updateState({ selection: { faceId: reply.face_ids[0] } });
    isAdded = true;
  };
  return enqueueWrite(send, { busyMessage: isFollowed ? "Following the box" : null }).then(() => {
    const [start, stop] = getSelectedTrack()?.segments[0] ?? [];
    if (isAdded && isFollowed && stop && boxes.length === 1) {
      showToast(
        `Followed for ${formatCount(stop - start, "frame")}, ${start + 1} to ${stop}. Check both ends.`,
      );
    }
  });
}

/** In keyframe mode, a box drawn while a keyframe track is selected is its next keyframe. */
export function drawBox(box) {
  const track = getSelectedTrack();
  const isNextKeyframe =
    state.propagation === "keyframes" && track?.keyframes.length && !getSelectedFace();
  return isNextKeyframe ? setBox(track.id, box) : addBoxes([box]);
}

export const coverSuggestions = (suggestions) =>
  addBoxes(
    suggestions.map(({ box }) => box),
    "follow",
  );

export function dismissSuggestions(suggestions) {
  const path = `${getFramePath(state.fileId, state.frame.index)}/dismissals`;
  return enqueueWrite(() =>
    requestJson("POST", path, { boxes: suggestions.map(({ box }) => box) }),
  );
}

/** Undo or redo, and show the file and frame that changed. */
export function moveInHistory(direction) {
  return enqueueWrite(async () => {
    const step = await requestJson("POST", `/history/${direction}`);
    const isShown =
      step.file_id === state.fileId &&
      step.start <= state.frameIndex &&
      state.frameIndex < (step.stop ?? Infinity);
    if (state.files.has(step.file_id) && !isShown && state.view === "editor")
      openFile(step.file_id, step.start);
  });
}

export function setChecked(fileId, isChecked) {
  const send = () => requestJson("PUT", `/files/${fileId}/checked`, { is_checked: isChecked });
  return enqueueWrite(send, { changesPreview: false });
}

export function checkAndAdvance() {
  const file = state.files.get(state.fileId);
  const nextFile = findUncheckedFile();
  file.is_checked = true; // A quick second press must not return to this file.
  setChecked(file.id, true).then(() => {
    if (state.hasSaveError) file.is_checked = false;
    updateState();
  });
  if (nextFile) openFile(nextFile.id);
  else showToast("Every file is checked. Press E to export.");
}

export function setRedactor(changes) {
  const redactor = { ...state.redactor, ...changes };
  updateState({ redactor });
  return enqueueWrite(async () => {
    if (redactor === state.redactor) await requestJson("PUT", "/redactor", redactor);
  });
}

/** Resolve when every write so far has finished. */
export const waitForWrites = () => queue;
