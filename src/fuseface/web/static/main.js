// The entry point: the header, the connection state, and polling.

// Views render in import order. The timeline changes the size of the stage, so it precedes the viewport.
import "./file-list.js";
import "./timeline.js";
import "./viewport.js";
import "./overlay.js";
import "./inspector.js";
import "./grid.js";
import { moveInHistory } from "./actions.js";
import { authenticate } from "./api.js";
import { bindCommands, registerCommands } from "./commands.js";
import { getElement, setMessage, setText } from "./dom.js";
import { isExporting, showExportDialog } from "./export.js";
import { loadFrame, refreshServerState } from "./navigation.js";
import { state, subscribe, updateState } from "./state.js";

const POLL_MILLISECONDS = { waiting: 100, exporting: 300, idle: 1000 };

function toggleTheme() {
  const { dataset } = document.documentElement;
  const isDark = dataset.theme
    ? dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  dataset.theme = isDark ? "light" : "dark";
  sessionStorage.setItem("theme", dataset.theme);
}

function getBannerText() {
  if (state.isConnected) return state.server?.error ?? "";
  return "The server does not respond. Saved edits are safe: run the same command again, and open the link that it prints.";
}

function showAccessError() {
  for (const dialog of document.querySelectorAll("dialog")) dialog.close();
  state.server = null; // It disables every command.
  getElement("fatal-error").hidden = false;
  setMessage(getElement("fatal-error"), {
    icon: "lock",
    title: "This page needs its access link",
    details:
      "Open the link that fuseface review printed in the terminal. It changes each time the command starts.",
  });
}

async function pollServer() {
  const wasConnected = state.isConnected;
  try {
    await refreshServerState();
    if (!wasConnected) loadFrame();
    if (isExporting() && !getElement("export-dialog").open) showExportDialog();
  } catch (error) {
    if (error.status === 401) return showAccessError();
    updateState({ isConnected: false });
  }
  const file = state.files.get(state.fileId);
  const isWaiting =
    state.isConnected && (file ? !file.frame_count && !file.error : state.server.is_discovering);
  setTimeout(
    pollServer,
    POLL_MILLISECONDS[isWaiting ? "waiting" : isExporting() ? "exporting" : "idle"],
  );
}

const createViewCommand = (label, key, view) => ({
  label,
  keys: [key],
  isPressed: () => state.view === view,
  run: () => updateState({ view, isPlaying: false }),
});

registerCommands("General", null, {
  "show-editor": createViewCommand("Show the editor", "Shift+G", "editor"),
  "show-grid": createViewCommand("Show the grid of faces", "G", "grid"),
  undo: {
    label: "Undo",
    keys: ["Ctrl+Z"],
    isEnabled: () => state.server.can_undo || state.pendingWriteCount,
    run: () => moveInHistory("undo"),
  },
  redo: {
    label: "Redo",
    keys: ["Ctrl+Shift+Z", "Ctrl+Y"],
    isEnabled: () => state.server.can_redo || state.pendingWriteCount,
    run: () => moveInHistory("redo"),
  },
  "toggle-theme": { label: "Switch between light and dark", keys: ["T"], run: toggleTheme },
  "show-help": {
    label: "Keyboard shortcuts",
    keys: ["?"],
    run: () => getElement("help-dialog").showModal(),
  },
});

subscribe(() => {
  const saveStatus = getElement("save-status");
  const hasError = state.hasSaveError && !state.pendingWriteCount;
  setText(
    saveStatus,
    !state.server
      ? ""
      : hasError
        ? "Last edit not saved"
        : state.pendingWriteCount
          ? "Saving…"
          : "Saved",
  );
  saveStatus.classList.toggle("danger", hasError);
  saveStatus.title = state.server ? `Edits are saved to ${state.server.result_path}` : "";
  setText(getElement("banner"), getBannerText());
  getElement("banner").hidden = !getBannerText();
  getElement("editor").hidden = state.view !== "editor";
  getElement("grid").hidden = state.view !== "grid";
});

addEventListener("beforeunload", (event) => state.pendingWriteCount && event.preventDefault());
addEventListener("hashchange", () => location.reload());
if (sessionStorage.getItem("theme"))
  document.documentElement.dataset.theme = sessionStorage.getItem("theme");
bindCommands();
updateState();
await authenticate().catch(() => {}); // The first poll reports the failure.
pollServer();
