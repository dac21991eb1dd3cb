// The page's state. Views subscribe, and render once per animation frame after a change.

export const FIRST_MANUAL_ID = 1_000_001;

export const state = {
  /** The last reply of /api/state. */
  server: null,
  isConnected: true,
  files: new Map(),
  /** The files in review order. */
  sortedFiles: [],
  isUncheckedOnly: false,
  view: "editor",
  fileId: null,
  /** The requested frame. `frame.index` is the one on screen. */
  frameIndex: 0,
  /** The size, faces, suggestions and preview bitmap of the frame on screen. */
  frame: null,
  frameError: null,
  /** The tracks, frame rate and suggestion frames of a file with several frames. */
  timeline: null,
  /** `{ faceId }`, `{ suggestion }` or null. */
  selection: null,
  /** A start frame and an exclusive stop, or null for whole tracks. */
  range: null,
  propagation: "follow",
  isPlaying: false,
  isOriginalShown: false,
  areOutlinesShown: true,
  redactor: null,
  /** Incremented by each change that alters the previews. */
  editVersion: 0,
  pendingWriteCount: 0,
  hasSaveError: false,
  busyMessage: null,
};

const subscribers = [];
let isRenderScheduled = false;

export function subscribe(render) {
  subscribers.push(render);
}

export function updateState(changes = {}) {
  Object.assign(state, changes);
  if (isRenderScheduled) return;
  isRenderScheduled = true;
  requestAnimationFrame(() => {
    isRenderScheduled = false;
    for (const render of subscribers) render();
  });
}

export const getCurrentFile = () => state.files.get(state.fileId);

export const hasTimeline = (file = getCurrentFile()) =>
  Boolean(file?.is_video || file?.frame_count > 1);

export const getSelectedFace = () =>
  state.frame?.faces.find(({ id }) => id === state.selection?.faceId);

export const getSelectedTrack = () =>
  state.timeline?.tracks.find(({ id }) => id === state.selection?.faceId);

/** The current file stays listed, so that checking it does not move the list. */
export function listVisibleFiles() {
  if (!state.isUncheckedOnly) return state.sortedFiles;
  return state.sortedFiles.filter((file) => !file.is_checked || file.id === state.fileId);
}

export function formatFaceName(faceId, file = getCurrentFile()) {
  if (faceId >= FIRST_MANUAL_ID) return `Added ${faceId - FIRST_MANUAL_ID + 1}`;
  return `${file?.is_video && faceId > 0 ? "Track" : "Face"} ${Math.abs(faceId)}`;
}
