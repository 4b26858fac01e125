// The timeline's controls. `source` has the `outline`, the `opening` scene, and answers `scene`, `find` and `holds`.

const [LEAST_SPAN_NS, MOST_HEIGHT, PATIENCE_MS] = [20, 560, 700];
const HELP =
  "Drag to pan. Ctrl+wheel, pinch or Shift+drag to zoom. Click an item to take it apart, or a row's name to open the row. " +
  "Keys: arrows pan, + and − zoom, 0 shows all; N and P step through a lane's items, J and K through the lanes, Enter takes apart.";

class Timeline {
  constructor(parent, source, [from, to], moved = () => {}) {
    const { outline, opening } = source;
    Object.assign(this, { source, outline, moved, scene: opening, selected: null, scroll: 0, width: 0 });
    this.whole = [outline.whole[0], Math.max(outline.whole[1], outline.whole[0] + LEAST_SPAN_NS)];
    this.outliers = outline.outliers;
    this.build(parent);
    this.listen();
    this.arrange(opening.group);
    this.show(from, to, false);
    this.resizing = new ResizeObserver(() => this.refresh());
    this.resizing.observe(this.scroller);
  }

  close() {
    this.resizing.disconnect();
    cancelAnimationFrame(this.frame);
    clearTimeout(this.patience);
  }

  build(parent) {
    const { outline } = this;
    const button = (label, name, onclick) => element("button", { type: "button", title: name, "aria-label": name, onclick }, label);
    const modes = [[0, "Every layer"], ...(outline.chosen ? [] : outline.groups).map((group) => [group, group > 1 ? `Waits, ${number(group)} processes a row` : "Waits only"])];
    this.modes = element("select", { "aria-label": "Rows", onchange: () => this.open(Number(this.modes.value), this.rows[this.shown[0]]) },
      modes.map(([value, label]) => element("option", { value }, label)));
    const last = outline.processes.at(-1);
    const goTo = element("input", { type: "number", min: 0, max: last, placeholder: "process", "aria-label": "Go to process" });
    goTo.onchange = () => goTo.value !== "" && this.open(0, Number(goTo.value));
    const detail = this.source.detail;
    const tools = element(
      "div",
      { class: "ucxlab-tools" },
      button("+", "Zoom in", () => this.zoom(0.4)),
      button("−", "Zoom out", () => this.zoom(2.5)),
      button("Whole run", "Whole run", () => this.show(...this.whole)),
      detail && button("Single items", "Single items", () => {
        if (this.group) this.open(0, this.rows[this.shown[0]]);
        this.show(...detail);
      }),
      modes.length > 1 && this.modes,
      outline.processes.length > 16 && !outline.chosen && goTo,
      this.outliers.length > 0 && !outline.chosen &&
        element("span", {}, "Outliers ◂ ", this.outliers.map((each) => button(`${each}`, `Go to process ${each}`, () => this.open(0, each)))),
    );
    this.canvas = element("canvas", { tabindex: 0, role: "application", "aria-label": `Timeline. ${HELP}` });
    this.sheet = element("div", {}, this.canvas);
    this.scroller = element("div", { class: "ucxlab-scroller" }, this.sheet);
    this.tip = element("div", { class: "ucxlab-tip", role: "status", hidden: "" });
    this.range = element("div", { class: "ucxlab-range", hidden: "" });
    this.legend = element("div", { class: "ucxlab-legend" });
    this.status = element("p", { class: "ucxlab-note ucxlab-window" });
    this.panel = element("div", { class: "ucxlab-anatomy", hidden: "" });
    // JupyterLab would take the keys for its own commands: 0 twice restarts the kernel.
    this.root = element(
      "div",
      { class: "ucxlab-timeline", "data-lm-suppress-shortcuts": "true", "aria-busy": "true" },
      tools,
      element("div", { class: "ucxlab-frame" }, this.scroller, this.range, this.tip),
      this.legend,
      this.status,
      (outline.cautions ?? []).map((words) => element("p", { class: "ucxlab-caution" }, words)),
      element("details", { class: "ucxlab-note" }, element("summary", {}, "Mouse and keys"), HELP),
      this.panel,
    );
    parent.append(this.root);
  }

  // Rows

  // With a `group` of 0, a row is a process with every layer. Otherwise it is so many processes' waits.
  arrange(group) {
    const { processes, chosen, detailed, layers } = this.outline;
    this.counts = new Map();
    for (const each of group ? processes : (chosen ?? detailed ?? processes)) {
      const row = group ? each - (each % group) : each;
      this.counts.set(row, (this.counts.get(row) ?? 0) + 1);
    }
    Object.assign(this, { group, rows: [...this.counts.keys()], place: null });
    this.layout = lanesOf(layers, group > 0, this.rows.length);
    const all = AXIS + this.rows.length * this.layout.height;
    this.height = Math.min(all, MOST_HEIGHT);
    this.sheet.style.height = `${all}px`;
    this.scroller.style.height = this.canvas.style.height = `${this.height}px`;
    this.scrolls = all > this.height;
    this.modes.value = group;
    this.scrolled();
  }

  scrolled() {
    this.scroll = this.scroller.scrollTop;
    const first = Math.min(Math.floor(this.scroll / this.layout.height), this.rows.length - 1);
    const beyond = Math.min(Math.ceil((this.scroll + this.height - AXIS) / this.layout.height), this.rows.length);
    this.shown = Array.from({ length: Math.max(beyond - first, 1) }, (_, at) => first + at);
  }

  members(row) {
    return this.counts.get(row);
  }

  nameOf(row) {
    const last = Math.min(row + this.group - 1, this.outline.processes.at(-1));
    return last > row ? `${row}–${last}` : `${row}`;
  }

  // Puts that process, or the nearest that has a row, at the top.
  open(group, process) {
    this.arrange(group);
    const row = nearest(this.rows, (each) => Math.max(each - process, process - each - Math.max(group - 1, 0), 0), Infinity);
    this.scroller.scrollTop = this.rows.indexOf(row) * this.layout.height;
    this.refresh();
  }

  openAt(y) {
    const process = this.rows[Math.floor((y - AXIS + this.scroll) / this.layout.height)];
    if (process === undefined || !this.group || y < AXIS) return;
    const finer = this.outline.groups.filter((each) => each < this.group);
    this.open(finer.at(-2) ?? finer.at(-1) ?? 0, process);
  }

  // Time

  show(from, to, tell = true) {
    const [first, last] = this.whole;
    const span = clamp(to - from, LEAST_SPAN_NS, last - first);
    this.from = clamp((from + to - span) / 2, first, last - span);
    [this.to, this.place] = [this.from + span, null];
    if (tell) this.moved(this.from, this.to);
    this.refresh();
  }

  timeAt(x) {
    return this.from + ((this.to - this.from) * (x - GUTTER)) / (this.width - GUTTER);
  }

  zoom(factor, around = (this.from + this.to) / 2) {
    const span = this.to - this.from;
    factor = clamp(factor, LEAST_SPAN_NS / span, (this.whole[1] - this.whole[0]) / span);
    around = clamp(around, this.from, this.to);
    this.show(around - (around - this.from) * factor, around + (this.to - around) * factor);
  }

  pan(pixels) {
    const shift = this.timeAt(GUTTER + pixels) - this.from;
    this.show(this.from + shift, this.to + shift);
  }

  zoomTo({ start, end }) {
    this.show(start - (end - start) * 0.15, end + (end - start) * 0.15);
  }

  // Drawing

  // What is at hand is drawn at once, stretched to the new view, until its own scene comes.
  refresh() {
    this.width = this.scroller.clientWidth;
    if (this.width <= GUTTER || this.from === undefined) return;
    this.scrolled();
    this.tip.hidden = true;
    this.root.setAttribute("aria-busy", "true");
    this.fetch();
    this.frame ??= requestAnimationFrame(() => this.paint());
  }

  // One question at a time: a quick gesture must not queue up many.
  async fetch() {
    const wanted = { start: this.from, end: this.to, rows: this.shown.map((at) => this.rows[at]), group: this.group, pixels: this.width - GUTTER };
    const asked = JSON.stringify(wanted);
    if (this.asking || asked === this.answered || this.suffices(wanted)) return;
    this.asking = true;
    this.patience = setTimeout(() => (this.status.textContent = "Waiting for the kernel, which is busy or gone."), PATIENCE_MS);
    try {
      [this.scene, this.trouble] = [await this.source.scene(wanted), null];
    } catch (error) {
      this.trouble = error.message;
    }
    clearTimeout(this.patience);
    [this.asking, this.answered] = [false, asked];
    this.refresh();
  }

  suffices({ start, end, rows, group }) {
    const { scene } = this;
    const covers = scene.group === group && scene.start <= start && scene.end >= end && rows.every((row) => scene.rows?.includes(row));
    return covers && (Object.values(scene.layers).every((layer) => layer.items) || scene.end - scene.start < 1.02 * (end - start));
  }

  paint() {
    this.frame = null;
    const theme = new Theme(getComputedStyle(this.root).color, this.outline);
    const changed = this.theme?.dark !== theme.dark;
    this.theme = theme;
    this.root.classList.toggle("ucxlab-dark", theme.dark);
    const picture = (this.picture = new Picture(this.canvas, this, this.scene, theme));
    if (changed && this.found) this.fillPanel();
    if (this.asking) return;
    this.fillLegend(picture);
    const grain = 10 ** Math.max(Math.floor(Math.log10(this.to - this.from)) - 3, 0);
    const here = this.source.holds(this.from, this.to);
    const further = here || picture.step <= 4 / picture.scale ? "Zoom in" : "This page has no finer sums here. Go to Single items";
    this.status.textContent = this.trouble ?? phrase(
      `${time(this.to - this.from)} from ${moment(Math.round(this.from / grain) * grain)}.`,
      picture.step > 0 && `Heights are sums over ${time(picture.step)}.`,
      this.group > 1 ? "Click a row to open it."
        : picture.step > 0 ? `${further} for ${picture.hidden ? "items and arrows" : "single items"}.`
        : picture.hidden && `${here ? "Zoom in" : "Go to Single items"} for the messages' arrows.`,
    );
    this.root.setAttribute("aria-busy", "false");
    if (this.pointer && !this.drag) this.hover(...this.pointer);
  }

  fillLegend({ seen, arrows }) {
    const { theme } = this;
    const carriers = new Set([...seen.get("ops"), ...seen.get("transfers")].map((each) => each ?? "unknown"));
    const named = (title, keys) => keys.length > 0 && element("span", { class: "ucxlab-keys" }, element("b", {}, title), keys);
    const keys = (colors, wanted) => [...colors].filter(([name]) => wanted.has(name)).map(([name, color]) => key(color, name));
    const parts = [
      seen.get("path").size > 0 && key(theme.ink, "critical path", "ucxlab-line"),
      arrows.length > 0 && element("span", {}, "→ message"),
      seen.get("regions").size > 0 && key(theme.regions[0], "region"),
      seen.get("calls").size > 0 && key(theme.calls[0], "call"),
      named("waits", keys(theme.states, seen.get("waits"))),
      named("ops, transfers", keys(theme.transports, carriers)),
      seen.get("ops").size > 0 && element("span", {}, "pale: receive; dashed: unfinished"),
    ];
    const legend = element("div", { class: "ucxlab-legend" }, parts);
    if (!legend.isEqualNode(this.legend)) this.legend.replaceChildren(...legend.children);
  }

  // Pointing

  hover(x, y, found = this.picture?.at(x, y)) {
    this.tip.hidden = !found;
    this.canvas.style.cursor = found?.item || (this.group && y > AXIS) ? "pointer" : "";
    if (!found) return;
    const [title, ...lines] = found.lines ?? described(found.item);
    this.tip.replaceChildren(element("b", {}, title), ...lines.map((line) => element("div", {}, line)));
    this.tip.style.left = "0";
    const { offsetWidth: width, offsetHeight: height } = this.tip;
    this.tip.style.left = `${Math.max(x + 14 + width > this.width ? x - 14 - width : x + 14, 0)}px`;
    this.tip.style.top = `${y + 14 + height > this.height && y > height + 10 ? y - 10 - height : y + 14}px`;
  }

  click(x, y) {
    const found = this.picture?.at(x, y);
    if (found?.item) this.select(found.item);
    else if (x < GUTTER || this.group > 1) this.openAt(y);
    else if (found) this.zoom(1 / 8, this.timeAt(x));
  }

  async select(item) {
    [this.selected, this.found, this.panel.hidden] = [item, null, !item];
    this.refresh();
    if (!item) return;
    this.fillPanel([element("p", { class: "ucxlab-note" }, "Taking it apart…")]);
    try {
      const found = await related(this.source, item);
      if (this.selected !== item) return;
      this.found = found;
      this.fillPanel();
    } catch (error) {
      if (this.selected === item) this.fillPanel([element("p", {}, error.message)]);
    }
  }

  fillPanel(body = anatomy(this.found, this.theme, this.outline.phases, (item) => this.select(item))) {
    const [title, ...lines] = described(this.selected);
    const close = () => {
      this.select(null);
      this.canvas.focus();
    };
    const hadFocus = this.panel.contains(document.activeElement);
    const zoom = element("button", { type: "button", onclick: () => this.zoomTo(this.selected) }, "Zoom to it");
    this.panel.replaceChildren(
      element("div", { class: "ucxlab-tools" }, element("b", {}, title), zoom, element("button", { type: "button", onclick: close }, "Close")),
      element("p", {}, lines.join(" · ")),
      ...body,
    );
    if (hadFocus) zoom.focus({ preventScroll: true });
  }

  // Moves the keyboard's place by so many lanes and items. The arrows count as a last lane.
  step(lanes, items) {
    const { bands, arrows } = this.picture;
    const inSight = (bar) => bar.top >= AXIS && bar.top < this.height;
    const spot = (table, layer, row, x, y) => ({ x: clamp(x, GUTTER, this.width), y, item: () => table.item(layer, row) });
    const all = [
      ...bands.map(({ table, layer, bars }) =>
        bars.filter(inSight).map((bar) => spot(table, layer, bar.row, Math.max(bar.left, GUTTER), bar.top + bar.height / 2))),
      arrows.map(({ table, row, x0, y0 }) => spot(table, "messages", row, x0, clamp(y0, AXIS, this.height))).sort((a, b) => a.x - b.x),
    ].filter((spots) => spots.length);
    if (!all.length) return;
    const lane = clamp(this.place ? this.place.lane + lanes : 0, 0, all.length - 1);
    const spots = all[lane];
    const near = spots.indexOf(nearest(spots, (each) => Math.abs(each.x - (this.place?.x ?? 0)), Infinity));
    const at = clamp(this.place && !lanes ? this.place.at + items : near, 0, spots.length - 1);
    const item = spots[at].item();
    [this.place, this.pointer] = [{ lane, at, x: spots[at].x, item }, null];
    this.hover(spots[at].x, spots[at].y, { item });
  }

  press(event) {
    const room = this.width - GUTTER;
    const [zoomIn, zoomOut] = [() => this.zoom(0.5), () => this.zoom(2)];
    const scroll = (pixels) => () => (this.scroller.scrollTop += pixels);
    const act = {
      arrowleft: () => this.pan(-room / 5),
      arrowright: () => this.pan(room / 5),
      arrowup: scroll(-this.layout.height),
      arrowdown: scroll(this.layout.height),
      pageup: scroll(AXIS - this.height),
      pagedown: scroll(this.height - AXIS),
      "+": zoomIn,
      "=": zoomIn,
      "-": zoomOut,
      0: () => this.show(...this.whole),
      n: () => this.step(0, 1),
      p: () => this.step(0, -1),
      j: () => this.step(1, 0),
      k: () => this.step(-1, 0),
      enter: () => this.place && this.select(this.place.item),
      escape: () => this.select(null),
    }[event.key.toLowerCase()];
    if (!act || event.ctrlKey || event.metaKey || event.altKey || !this.picture) return;
    event.preventDefault();
    event.stopPropagation();
    act();
  }

  listen() {
    const { canvas, scroller } = this;
    const point = (event) => {
      const { left, top } = canvas.getBoundingClientRect();
      return [event.clientX - left, event.clientY - top];
    };
    scroller.onscroll = () => this.refresh();
    // The style sheet gives the colour a transition, so that a change of theme is an event.
    this.root.ontransitionend = (event) => event.target === this.root && this.refresh();
    canvas.onkeydown = (event) => this.press(event);
    canvas.onblur = () => (this.tip.hidden = true);
    canvas.onpointerleave = () => ([this.pointer, this.tip.hidden] = [null, true]);
    canvas.ondblclick = (event) => {
      const item = this.picture?.at(...point(event))?.item;
      if (item) this.zoomTo(item);
    };
    canvas.onpointerdown = (event) => {
      if (event.button) return;
      canvas.setPointerCapture(event.pointerId);
      this.drag = { start: point(event), last: point(event), marks: event.shiftKey, moved: false };
    };
    canvas.onpointermove = (event) => {
      const [x, y] = (this.pointer = point(event));
      const { drag } = this;
      if (!drag) return this.hover(x, y);
      drag.moved ||= Math.hypot(x - drag.start[0], y - drag.start[1]) > 3;
      if (!drag.moved) return;
      if (drag.marks) {
        const [left, right] = [x, drag.start[0]].map((each) => clamp(each, GUTTER, this.width)).sort((a, b) => a - b);
        Object.assign(this.range.style, { left: `${left}px`, width: `${right - left}px` });
        [this.range.hidden, this.tip.hidden, this.range.textContent] = [false, true, time(this.timeAt(right) - this.timeAt(left))];
        drag.range = [this.timeAt(left), this.timeAt(right)];
      } else {
        scroller.scrollTop += drag.last[1] - y;
        this.pan(drag.last[0] - x);
      }
      drag.last = [x, y];
    };
    canvas.onpointercancel = () => ([this.drag, this.range.hidden] = [null, true]);
    canvas.onpointerup = (event) => {
      const { drag } = this;
      canvas.onpointercancel();
      if (drag?.range) this.show(...drag.range);
      else if (drag && !drag.moved) this.click(...point(event));
    };
    // A plain wheel scrolls the page or the rows, unless the timeline was clicked and has none to scroll.
    const wheel = (event) => {
      const [across, down] = [event.deltaX, event.deltaY].map((each) => each * (event.deltaMode ? 30 : 1));
      if (Math.abs(across) > Math.abs(down)) this.pan(across);
      else if (event.ctrlKey || event.metaKey || (canvas.matches(":focus") && !this.scrolls)) {
        this.zoom(2 ** clamp(down / 120, -4, 4), this.timeAt(point(event)[0]));
      } else return;
      event.preventDefault();
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
  }
}
