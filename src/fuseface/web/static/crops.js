// Face crops. They load when they scroll into view, a few at a time, so that previews do not wait.

import { getFramePath, requestBitmap } from "./api.js";
import { createElement } from "./dom.js";

const CROP_SIZE = 160;
const MAX_CONCURRENT_REQUESTS = 2;

const sources = new WeakMap();
const observedCanvases = new Set();
const queue = [];
let activeCount = 0;

const observer = new IntersectionObserver((entries) => {
  for (const canvas of observedCanvases) if (!canvas.isConnected) stopObserving(canvas);
  for (const { target } of entries.filter((entry) => entry.isIntersecting)) {
    stopObserving(target);
    queue.push(target);
  }
  while (queue.length && activeCount < MAX_CONCURRENT_REQUESTS) drainQueue();
});

function stopObserving(canvas) {
  observer.unobserve(canvas);
  observedCanvases.delete(canvas);
}

async function drainQueue() {
  activeCount += 1;
  while (queue.length) {
    const canvas = queue.shift();
    if (!canvas.isConnected) continue;
    const { fileId, frameIndex, box } = sources.get(canvas);
    try {
      const bitmap = await requestBitmap(`${getFramePath(fileId, frameIndex)}/crop`, { box });
      canvas.getContext("2d").drawImage(bitmap, 0, 0);
      canvas.dataset.loaded = "true";
      bitmap.close();
    } catch (error) {
      canvas.title = `The crop cannot be shown: ${error.message}`;
    }
  }
  activeCount -= 1;
}

export function createCrop(fileId, frameIndex, box) {
  const canvas = createElement("canvas", {
    class: "crop",
    width: CROP_SIZE,
    height: CROP_SIZE,
    "aria-hidden": true,
  });
  sources.set(canvas, { fileId, frameIndex, box });
  observedCanvases.add(canvas);
  observer.observe(canvas);
  return canvas;
}
