// The grid of face crops, for keeping or dismissing many faces at once.

import { editFaces } from "./actions.js";
import { formatQuery, requestJson } from "./api.js";
import { registerCommands } from "./commands.js";
import { createCrop } from "./crops.js";
import {
  clamp,
  createElement,
  createIcon,
  formatCount,
  formatNumber,
  formatPercent,
  getElement,
  renderOnChange,
  setMessage,
  setText,
} from "./dom.js";
import { openFile } from "./navigation.js";
import { formatFaceName, state, subscribe, updateState } from "./state.js";

const container = getElement("grid-tiles");
const query = { subset: "all", page: 0 };
const selectedKeys = new Set();
/** The reply of /api/faces, or null while it loads. */
let listing = null;
let errorMessage = null;
let isCurrentFileOnly = false;
let anchorIndex = 0;
let requestId = 0;
let crops = new Map();

const getKey = (face) => `${face.file_id} ${face.id}`;

const listSelectedFaces = () =>
  listing?.faces.filter((face) => selectedKeys.has(getKey(face))) ?? [];

const getPageCount = () => (listing ? Math.ceil(listing.face_count / listing.page_size) : 0);

const loadListing = renderOnChange(async (parameters) => {
  const id = ++requestId;
  if (!parameters) return void (listing = null);
  try {
    const reply = await requestJson("GET", `/faces?${parameters}`);
    if (id !== requestId) return;
    // The page's requests for files can be behind this reply.
    [listing, errorMessage] = [
      { ...reply, faces: reply.faces.filter((face) => state.files.has(face.file_id)) },
      null,
    ];
    query.page = clamp(query.page, 0, Math.max(getPageCount() - 1, 0));
  } catch (error) {
    [listing, errorMessage] = [null, error.message];
  }
  updateState();
});

function setQuery(changes) {
  Object.assign(query, { page: 0 }, changes);
  listing = null;
  selectedKeys.clear();
  updateState();
}

function openFace(face) {
  openFile(face.file_id, face.frame);
  updateState({ view: "editor", selection: { faceId: face.id } });
}

function handleTileClick(event, index) {
  const key = getKey(listing.faces[index]);
  if (event.shiftKey) {
    const faces = listing.faces.slice(
      Math.min(anchorIndex, index),
      Math.max(anchorIndex, index) + 1,
    );
    for (const face of faces) selectedKeys.add(getKey(face));
  } else if (!selectedKeys.delete(key)) {
    selectedKeys.add(key);
  }
  anchorIndex = index;
  updateState();
}

function createTile(face, index, crop) {
  const file = state.files.get(face.file_id);
  const name = `${formatFaceName(face.id, file)} of ${file.name}`;
  const faceState = face.keep ? "kept" : "covered";
  const attributes = {
    class: "thumbnail",
    title: name,
    "aria-label": `${name}, ${faceState}`,
    "data-state": faceState,
    onclick: (event) => handleTileClick(event, index),
    ondblclick: () => openFace(face),
  };
  const caption = [face.keep ? "Kept" : "Covered", formatPercent(face.score)].map((text) =>
    createElement("span", {}, text),
  );
  const button = createElement(
    "button",
    attributes,
    crop,
    createElement("span", { class: "check-mark checked" }, createIcon("check")),
    createElement("span", { class: "caption muted" }, ...caption),
  );
  return createElement("div", { class: "tile" }, button);
}

const listTiles = () => [...container.querySelectorAll("button")];

const renderTiles = renderOnChange((facesJson) => {
  const [previousCrops, focusedIndex] = [crops, listTiles().indexOf(document.activeElement)];
  crops = new Map();
  const tiles = JSON.parse(facesJson).map((face, index) => {
    const key = JSON.stringify([getKey(face), face.frame, face.box]);
    crops.set(key, previousCrops.get(key) ?? createCrop(face.file_id, face.frame, face.box));
    return createTile(face, index, crops.get(key));
  });
  container.replaceChildren(...tiles);
  listTiles()[Math.min(focusedIndex, tiles.length - 1)]?.focus();
});

function getGridMessage() {
  if (errorMessage)
    return { icon: "alert", title: "The faces cannot be listed", details: errorMessage };
  if (!listing) return { title: "Loading" };
  if (listing.faces.length) return null;
  const titles = {
    all: "No faces",
    low_confidence: "No face scores under 50%",
    kept: "No face is kept visible",
  };
  return {
    icon: "image",
    title: titles[query.subset],
    details: isCurrentFileOnly ? "Only the current file is shown." : "",
  };
}

subscribe(() => {
  const parameters = formatQuery({ ...query, file_id: isCurrentFileOnly ? state.fileId : null });
  const totalFaceCount = state.sortedFiles.reduce((sum, file) => sum + file.face_count, 0);
  // Listing a subset reads every file's faces, so it does not follow detection as it runs.
  loadListing(
    state.view === "grid" && parameters,
    state.editVersion,
    query.subset === "all" && totalFaceCount,
  );
  renderTiles(JSON.stringify(listing?.faces ?? []));
  if (state.view !== "grid") return;
  for (const [index, tile] of listTiles().entries())
    tile.ariaPressed = selectedKeys.has(getKey(listing.faces[index]));
  setMessage(getElement("grid-message"), getGridMessage());
  const pageText =
    getPageCount() > 1 ? ` · page ${query.page + 1} of ${formatNumber(getPageCount())}` : "";
  setText(
    getElement("grid-page"),
    listing ? formatCount(listing.face_count, "face") + pageText : "",
  );
  const selectedCount = listSelectedFaces().length;
  setText(
    getElement("grid-selection"),
    selectedCount ? `${selectedCount} selected` : "Click to select. Shift+click selects a run.",
  );
});

function moveFocus(columnOffset, rowOffset) {
  const tiles = listTiles();
  const columnCount = getComputedStyle(container).gridTemplateColumns.split(" ").length;
  const index = tiles.indexOf(document.activeElement);
  tiles[index < 0 ? 0 : index + columnOffset + rowOffset * columnCount]?.focus();
}

function selectFaces(faces) {
  selectedKeys.clear();
  for (const face of faces) selectedKeys.add(getKey(face));
  updateState();
}

const hasSelection = () => listSelectedFaces().length;
const createEditCommand = (label, keys, action) => ({
  label,
  keys,
  isEnabled: hasSelection,
  run: () => {
    editFaces(
      action,
      listSelectedFaces().map((face) => ({ file_id: face.file_id, face_id: face.id })),
    );
    selectFaces([]);
  },
});
const createSubsetCommand = (label, key, subset) => ({
  label,
  keys: [key],
  isPressed: () => query.subset === subset,
  run: () => subset !== query.subset && setQuery({ subset }),
});
const createFocusCommand = (label, key, ...offsets) => ({
  label,
  keys: [key],
  repeats: true,
  run: () => moveFocus(...offsets),
});

registerCommands("Grid", "grid", {
  "grid-left": createFocusCommand("Left", "ArrowLeft", -1, 0),
  "grid-right": createFocusCommand("Right", "ArrowRight", 1, 0),
  "grid-up": createFocusCommand("Up", "ArrowUp", 0, -1),
  "grid-down": createFocusCommand("Down (Space selects)", "ArrowDown", 0, 1),
  "grid-select-all": {
    label: "Select the whole page",
    keys: ["Ctrl+A"],
    isEnabled: () => listing?.faces.length,
    run: () => selectFaces(listing.faces),
  },
  "grid-clear-selection": {
    label: "Clear the selection",
    keys: ["Escape"],
    run: () => selectFaces([]),
  },
  "grid-keep": createEditCommand("Keep visible", ["V"], "keep"),
  "grid-cover": createEditCommand("Cover", ["C"], "cover"),
  "grid-dismiss": createEditCommand("Dismiss: not a face", ["Delete", "Backspace"], "delete"),
  "grid-open": {
    label: "Open in the editor",
    keys: ["O"],
    isEnabled: hasSelection,
    run: () => openFace(listSelectedFaces()[0]),
  },
  "subset-all": createSubsetCommand("Show all faces", "1", "all"),
  "subset-low_confidence": createSubsetCommand("Show scores under 50%", "2", "low_confidence"),
  "subset-kept": createSubsetCommand("Show kept faces", "3", "kept"),
  "toggle-grid-scope": {
    label: "Show only the current file",
    keys: ["F"],
    isEnabled: () => state.fileId !== null,
    isPressed: () => isCurrentFileOnly,
    run: () => {
      isCurrentFileOnly = !isCurrentFileOnly;
      setQuery({});
    },
  },
  "previous-page": {
    label: "Previous page",
    keys: ["PageUp"],
    isEnabled: () => query.page > 0,
    run: () => setQuery({ page: query.page - 1 }),
  },
  "next-page": {
    label: "Next page",
    keys: ["PageDown"],
    isEnabled: () => query.page + 1 < getPageCount(),
    run: () => setQuery({ page: query.page + 1 }),
  },
});
