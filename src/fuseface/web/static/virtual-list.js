// A scrolling list of equal rows that creates elements only for the rows in view.

import { createElement } from "./dom.js";

const OVERSCAN_ROW_COUNT = 4;

export class VirtualList {
  #items = [];
  #rows = new Map();
  #spacer = createElement("div");

  /**
   * `createRow(item)` returns a row's children, and `getRowKey(item)` a string that changes with
   * them. An unchanged row keeps its elements, and so its focus and any click in progress.
   */
  constructor(container, rowHeight, createRow, getRowKey) {
    Object.assign(this, { container, rowHeight, createRow, getRowKey });
    container.classList.add("virtual-list");
    container.append(this.#spacer);
    container.addEventListener("scroll", () => this.#render());
    new ResizeObserver(() => this.#render()).observe(container);
  }

  setItems(items) {
    this.#items = items;
    this.#spacer.style.height = `${items.length * this.rowHeight}px`;
    this.#render();
  }

  scrollToIndex(index) {
    const { container, rowHeight } = this;
    if (index < 0) return;
    const minScrollTop = (index + 1) * rowHeight - container.clientHeight;
    container.scrollTop = Math.min(Math.max(container.scrollTop, minScrollTop), index * rowHeight);
  }

  #render() {
    const { container, rowHeight } = this;
    const start = Math.max(Math.floor(container.scrollTop / rowHeight) - OVERSCAN_ROW_COUNT, 0);
    const stop = start + Math.ceil(container.clientHeight / rowHeight) + 2 * OVERSCAN_ROW_COUNT;
    const rows = new Map();
    for (const [offset, item] of this.#items.slice(start, stop).entries()) {
      const key = this.getRowKey(item);
      const row =
        this.#rows.get(key) ??
        createElement("div", { class: "virtual-row", role: "listitem" }, ...this.createRow(item));
      Object.assign(row.style, {
        top: `${(start + offset) * rowHeight}px`,
        height: `${rowHeight}px`,
      });
      Object.assign(row, { ariaPosInSet: start + offset + 1, ariaSetSize: this.#items.length });
      rows.set(key, row);
    }
    for (const [key, row] of this.#rows) if (!rows.has(key)) row.remove();
    let previous = this.#spacer;
    for (const row of rows.values()) {
      if (previous.nextSibling !== row) previous.after(row);
      previous = row;
    }
    this.#rows = rows;
  }
}
