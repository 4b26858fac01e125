// Draws a scene, and tells what lies at a point of the picture.

const [GUTTER, AXIS] = [84, 30];
const FONT = "11px system-ui, sans-serif";
const MOST_ARROWS = 400;

function channels(color) {
  return color.startsWith("#") ? [1, 3, 5].map((at) => parseInt(color.slice(at, at + 2), 16)) : color.match(/[\d.]+/g);
}

function lightness(color) {
  const [red, green, blue] = channels(color);
  return (0.3 * red + 0.59 * green + 0.11 * blue) / 255;
}

function mixed(color, towards, share) {
  const hex = (part) => Math.round(part + (towards - part) * share).toString(16).padStart(2, "0");
  return `#${channels(color).map(hex).join("")}`;
}

// It follows the colour of the page's text.
class Theme {
  constructor(ink, outline) {
    const dark = lightness(ink) > 0.5;
    Object.assign(this, { dark, ink: dark ? "#F2F2F2" : "#1A1A1A", muted: dark ? "#B8B8B8" : "#5A5A5A" });
    this.rule = dark ? "#FFFFFF38" : "#00000030";
    this.track = dark ? "#FFFFFF0D" : "#0000000A";
    this.calls = dark ? ["#59616E", "#6A6358", "#4F6666"] : ["#C5CBD6", "#D8D0C2", "#BCD2D2"];
    this.regions = dark ? ["#5D4F86", "#46663F", "#76485F"] : ["#D5CCF0", "#C9E4C0", "#F0CCDD"];
    const visible = (color) => (dark && lightness(color) < 0.3 ? mixed(color, 255, 0.42) : color);
    this.states = new Map(Object.entries(outline.states));
    this.transports = new Map(outline.transports.map(([name, color]) => [name, visible(color)]));
  }

  color(layer, label) {
    if (layer === "path") return this.ink;
    if (layer === "segments") return this.muted;
    if (layer === "waits") return this.states.get(label) ?? this.states.get("unknown");
    if (layer === "ops" || layer === "transfers") return this.transports.get(label) ?? this.transports.get("unknown");
    let hash = 0;
    for (const letter of label ?? "") hash = (hash * 31 + letter.codePointAt(0)) % 1009;
    return this[layer][hash % 3];
  }

  pale(color) {
    return mixed(color, this.dark ? 20 : 255, 0.6);
  }
}

// One drawing. `view` has the times, rows, sizes and selection.
class Picture {
  constructor(canvas, view, scene, theme) {
    Object.assign(this, { view, scene, theme, bands: [], arrows: [], places: new Map(), step: 0, hidden: false });
    this.seen = new Map(Object.keys(LANES).map((layer) => [layer, new Set()]));
    const { width, height } = view;
    const ratio = window.devicePixelRatio || 1;
    const [across, down] = [Math.round(width * ratio), Math.round(height * ratio)];
    if (canvas.width !== across || canvas.height !== down) [canvas.width, canvas.height] = [across, down];
    const pen = (this.pen = canvas.getContext("2d"));
    pen.setTransform(ratio, 0, 0, ratio, 0, 0);
    pen.clearRect(0, 0, width + 1, height + 1);
    Object.assign(pen, { font: FONT, textBaseline: "middle" });
    this.scale = (width - GUTTER) / (view.to - view.from);
    this.tops = new Map(view.shown.map((at) => [view.rows[at], AXIS + at * view.layout.height - view.scroll]));
    this.axis();
    for (const [process, top] of this.tops) this.gather(process, top);
    this.clipped(0, width, () => this.labels());
    this.clipped(GUTTER, width, () => {
      for (const band of this.bands) this.clipped(this.x(band.from), this.x(band.to), () => this.band(band));
      if (view.group <= 1) this.hops();
      if (!view.group) this.messages();
      if (scene.rows) this.awaited();
    });
  }

  // What the kernel has not yet told of is grey: blank would mean that nothing happened.
  awaited() {
    const { view, scene, theme } = this;
    for (const [process, top] of this.tops) {
      const known = scene.group === view.group && scene.rows.includes(process);
      const [left, right] = known ? [scene.start, scene.end].map((ns) => clamp(this.x(ns), 0, view.width)) : [0, 0];
      this.box(theme.rule, 0, top, left, view.layout.height);
      this.box(theme.rule, right, top, view.width - right, view.layout.height);
    }
  }

  // Far off the canvas, its coordinates lose their precision.
  x(ns) {
    return clamp(GUTTER + (ns - this.view.from) * this.scale, -1e6, 1e6);
  }

  clipped(left, right, draw) {
    this.pen.save();
    this.pen.beginPath();
    this.pen.rect(left, AXIS, right - left, this.view.height);
    this.pen.clip();
    draw();
    this.pen.restore();
  }

  box(color, ...place) {
    this.pen.fillStyle = color;
    this.pen.fillRect(...place);
  }

  text(color, ...words) {
    this.pen.fillStyle = color;
    this.pen.fillText(...words);
  }

  // A strip for the whole run, with the part that is shown; and under it the ticks.
  axis() {
    const { view, theme, pen } = this;
    const [span, room] = [view.to - view.from, view.width - GUTTER];
    const strip = (color, [from, to], top, height) => {
      const [left, right] = [from, to].map((ns) => (room * (ns - view.whole[0])) / (view.whole[1] - view.whole[0]));
      this.box(color, GUTTER + Math.min(left, room - 3), top, Math.max(right - left, 3), height);
    };
    strip(theme.rule, view.whole, 3, 2);
    if (this.scene.detail) strip("#009E73", this.scene.detail, 0, 8);
    strip(theme.muted, [view.from, view.to], 2, 4);
    const least = Math.max((span * 80) / room, 1);
    const step = [1, 2, 5, 10].map((each) => each * 10 ** Math.floor(Math.log10(least))).find((each) => each >= least);
    const round = 10 ** Math.ceil(Math.log10(span));
    const base = view.to / step > 2000 ? Math.floor(view.from / round) * round : 0;
    if (base) this.text(theme.ink, moment(base), 2, 19, GUTTER - 6);
    for (let tick = Math.ceil(view.from / step) * step; tick <= view.to; tick += step) {
      const [x, label] = [Math.round(this.x(tick)), (base ? "+" : "") + moment(tick - base, view.to - base)];
      this.box(theme.rule, x, 13, 1, AXIS - 13);
      this.box(theme.track, x, AXIS, 1, view.height);
      if (x + 4 + pen.measureText(label).width < view.width) this.text(theme.muted, label, x + 4, 19);
    }
    this.box(theme.rule, 0, AXIS - 1, view.width, 1);
  }

  labels() {
    const { view, theme, pen } = this;
    for (const [process, top] of this.tops) {
      pen.font = view.group ? FONT : `bold ${FONT}`;
      const middle = view.group ? view.layout.height / 2 : 10;
      const odd = view.outliers.some((each) => each >= process && each < process + (view.group || 1));
      const name = view.group ? view.nameOf(process) : `process ${process}`;
      this.text(theme.ink, name + (odd ? " ◂" : ""), 2, top + middle, GUTTER - 5);
      pen.font = FONT;
      for (const [layer, lane] of Object.entries(view.layout.lanes)) {
        if (layer === "path") continue;
        this.box(theme.track, GUTTER, top + lane.top, view.width, lane.height);
        if (!view.group) this.text(theme.muted, layer, 10, top + lane.top + lane.height / 2);
      }
      if (!view.group) this.box(theme.rule, 0, top + view.layout.height - 1, view.width, 1);
    }
  }

  // A band is a stretch of one lane: `bars` for its items, or `columns` for its sums, or both.
  gather(process, top) {
    const { view, scene } = this;
    if (scene.group !== view.group) return;
    for (const [layer, lane] of Object.entries(view.layout.lanes)) {
      const { items, sums, partly } = scene.layers[layer] ?? {};
      const add = (table, from, to) => {
        const known = scene.rows ? [scene.start, scene.end] : table === items ? [from, to] : [-Infinity, Infinity];
        [from, to] = [Math.max(from, view.from), Math.min(to, view.to)];
        const rows = table && to > from ? table.within(process, from, to) : [];
        if (!rows.length) return;
        const band = { layer, process, table, from, to, known, top: top + lane.top, height: lane.height, bars: [] };
        this.bands.push(this.filled(band, rows));
      };
      const [from, to] = partly && items ? scene.detail : [-Infinity, Infinity];
      add(items ?? sums, from, to);
      add(sums, -Infinity, from);
      add(sums, to, Infinity);
    }
  }

  filled(band, rows) {
    const { table, layer } = band;
    const { start, end } = table.columns;
    let summed = true;
    if (!table.slice) {
      const isThin = (row) => (end[row] - start[row]) * this.scale < 2;
      const thin = rows.filter(isThin);
      // A pixel for each would make too much of their time.
      const crowded = thin.length > (this.view.width - GUTTER) / ({ path: 100, waits: 8, calls: 8 }[layer] ?? 3);
      // Items at one time are never apart, however far one zooms.
      const most = layer === "path" ? 1 : rows.length <= 200 ? rows.length : band.height;
      const levels = levelsOf(layer === "path" ? { start, end } : table.columns, rows, most);
      if (levels && (!crowded || levels.count === 1)) {
        const pitch = band.height / levels.count;
        rows.forEach((row, at) => {
          if (crowded && isThin(row)) return;
          const [left, right] = [this.x(start[row]), this.x(end[row])];
          const top = band.top + pitch * levels.of[at];
          band.bars.push({ row, left, right: Math.max(right, left + 1), top, height: pitch > 4 && levels.count > 1 ? pitch - 1 : pitch });
        });
        summed = crowded;
      }
    }
    if (summed) {
      const step = Math.max(table.slice ?? 0, 2 ** Math.ceil(Math.log2(1 / this.scale)), 1);
      // The edge columns reach beyond the view, and must hold all that is in them.
      const [from, to] = [Math.floor(band.from / step) * step, Math.ceil(band.to / step) * step];
      band.columns = columnsOf(table, LANES[layer].by, table.within(band.process, from, to), band.from, band.to, step);
      band.members = layer === "path" ? 1 : this.view.members(band.process);
      this.step = Math.max(this.step, step);
    }
    return band;
  }

  band(band) {
    if (band.layer === "path" && !this.view.group) {
      for (const each of [band, ...band.bars]) Object.assign(each, { top: each.top + 4, height: each.height - 8 });
    }
    if (band.columns) this.stack(band);
    for (const bar of band.bars) this.bar(band, bar);
  }

  // A full lane is one item under way all the time, or the most that any row shows.
  peak(layer) {
    const heights = this.bands.filter((each) => each.layer === layer && each.columns);
    return ((this.peaks ??= {})[layer] ??= Math.max(1, ...heights.map((each) => Math.max(...each.columns.total) / each.members)));
  }

  stack(band) {
    const { first, length, step, byLabel, total, began } = band.columns;
    const { pen } = this;
    const [full, bottom] = [band.height / this.peak(band.layer) / band.members, band.top + band.height];
    const order = [...this.theme.states.keys()];
    const labels = [...byLabel.keys()].sort((a, b) => order.indexOf(b) - order.indexOf(a) || (`${a}` < `${b}` ? 1 : -1));
    // A lone item must not vanish.
    const scale = total.map((each) => (each > 1e-9 ? Math.max(full, 1 / each) : 0));
    const left = total.slice();
    for (const label of labels) {
      const heights = byLabel.get(label);
      pen.beginPath();
      pen.moveTo(this.x(first * step), bottom);
      for (let at = 0, y = bottom; at <= length; at++) {
        const instant = at < length && !scale[at] && began[at] > 0;
        const next = at < length ? bottom - (instant ? 1 : Math.max(left[at], 0) * scale[at]) : bottom;
        if (at < length) left[at] -= heights[at];
        if (Math.abs(next - y) < 0.1 && at < length) continue;
        const x = Math.round(this.x((first + at) * step));
        pen.lineTo(x, y);
        pen.lineTo(x, (y = next));
      }
      pen.fillStyle = this.theme.color(band.layer, label);
      pen.fill();
      this.seen.get(band.layer).add(label);
    }
  }

  bar({ layer, table, process }, { row, left, right, top, height }) {
    const { pen, theme, view } = this;
    const label = LANES[layer].by ? table.word(LANES[layer].by, row) : null;
    const color = theme.color(layer, label);
    const [from, to] = [Math.max(left, GUTTER - 2), Math.min(right, view.width + 2)];
    const open = table.columns.open?.[row] === UNFINISHED;
    const hollow = open || (layer === "ops" && isReceive(table.word("op", row)));
    const fill = hollow && to - from > 3 && height > 3 ? theme.pale(color) : color;
    const width = to - from > 4 && layer !== "path" ? to - from - 0.7 : to - from;
    this.box(fill, from, top, width, height);
    if (fill !== color) {
      pen.strokeStyle = color;
      pen.setLineDash(open ? [3, 2] : []);
      pen.strokeRect(from + 0.5, top + 0.5, width - 1, height - 1);
      pen.setLineDash([]);
    }
    this.seen.get(layer).add(label);
    if (layer === "ops") this.places.set(table.columns.op_id[row], top + height / 2);
    const chosen = view.selected;
    if (chosen?.layer === layer && chosen.process === process) {
      if (chosen.start === table.columns.start[row] && chosen.end === table.columns.end[row]) {
        Object.assign(pen, { strokeStyle: theme.ink, lineWidth: 2 });
        pen.strokeRect(from - 1, top, width + 1, height);
        pen.lineWidth = 1;
      }
    }
    if (height < 11 || width < 26 || layer === "path") return;
    const item = table.item(layer, row);
    const title = layer === "regions" ? label : WORDS[layer](item)[0];
    const longer = layer === "waits" ? prefixed("· process", item.cause_process) : prefixed("·", item.site?.where);
    const fits = (words) => words && pen.measureText(words).width < width - 8;
    const words = [phrase(title, longer), title, title?.replace(/^MPI_| .*/g, "")].find(fits);
    if (words) this.text(lightness(fill) < 0.52 ? "#FFFFFF" : "#000000", words, from + 4, top + height / 2 + 0.5);
  }

  // The y of a lane's middle. A process that is out of sight is above or below the picture.
  middle(process, layer) {
    const { view } = this;
    const lane = view.layout.lanes[layer] ?? { top: 0, height: view.layout.height };
    if (this.tops.has(process)) return this.tops.get(process) + lane.top + lane.height / 2;
    const place = view.rows.indexOf(process);
    return (place < 0 ? process < view.rows[view.shown[0]] : place < view.shown[0]) ? AXIS - 12 : view.height + 12;
  }

  // Where the critical path goes from one process to another.
  hops() {
    const legs = this.bands.filter((band) => band.layer === "path" && !band.columns);
    const bars = legs.flatMap((band) => band.bars.map((bar) => ({ ...bar, columns: band.table.columns })));
    if (bars.length > 120) return;
    const starts = new Map(bars.map((bar) => [bar.columns.start[bar.row], bar]));
    Object.assign(this.pen, { strokeStyle: this.theme.ink, globalAlpha: 0.6 });
    this.pen.setLineDash([2, 3]);
    this.pen.beginPath();
    for (const bar of bars) {
      const next = starts.get(bar.columns.end[bar.row]);
      if (!next) continue;
      this.pen.moveTo(next.left, bar.top + bar.height / 2);
      this.pen.lineTo(next.left, next.top + next.height / 2);
    }
    this.pen.stroke();
    this.pen.setLineDash([]);
    this.pen.globalAlpha = 1;
  }

  messages() {
    const { view, pen, scene } = this;
    if (scene.group || !scene.layers.messages) return;
    const { items: table, partly } = scene.layers.messages;
    this.hidden = !table || (partly && (view.from < scene.detail[0] || view.to > scene.detail[1]));
    const { process, receiver, start, end, send_op, recv_op } = table?.columns ?? {};
    const rows = [];
    for (let row = 0; row < table?.rows; row++) {
      const shown = this.tops.has(process[row]) || this.tops.has(receiver[row]);
      if (shown && start[row] <= view.to && end[row] >= view.from) rows.push(row);
    }
    if (rows.length > Math.min(MOST_ARROWS, view.width / 3)) return void (this.hidden = true);
    Object.assign(pen, { strokeStyle: this.theme.ink, fillStyle: this.theme.ink });
    for (const row of rows) {
      const tail = this.places.get(send_op[row]) ?? this.middle(process[row], "ops");
      const head = this.places.get(recv_op[row]) ?? this.middle(receiver[row], "ops");
      const [from, to] = [Math.max(start[row], view.from), Math.min(end[row], view.to)];
      const y = (ns) => tail + ((head - tail) * (ns - start[row])) / (end[row] - start[row]);
      const [x0, x1] = [this.x(from), this.x(to)];
      const [y0, y1] = end[row] > start[row] ? [y(from), y(to)] : [tail, head];
      const chosen = view.selected?.send_op === send_op[row];
      Object.assign(pen, { lineWidth: chosen ? 2.5 : 1, globalAlpha: chosen ? 1 : rows.length > 60 ? 0.35 : rows.length > 12 ? 0.55 : 0.75 });
      pen.beginPath();
      pen.moveTo(x0, y0);
      pen.lineTo(x1, y1);
      pen.stroke();
      if (to === end[row]) {
        const [angle, barb] = [Math.atan2(y1 - y0, x1 - x0), chosen ? 10 : 7];
        pen.beginPath();
        pen.moveTo(x1, y1);
        for (const turn of [-0.4, 0.4]) pen.lineTo(x1 - barb * Math.cos(angle + turn), y1 - barb * Math.sin(angle + turn));
        pen.fill();
      }
      this.arrows.push({ table, row, x0, y0, x1, y1 });
    }
    Object.assign(pen, { lineWidth: 1, globalAlpha: 1 });
  }

  // An item, or the lines that describe a sum, or null. A bar that is thinner than an arrow goes before it.
  at(x, y) {
    if (x < GUTTER || y < AXIS) return null;
    const ns = this.view.from + (x - GUTTER) / this.scale;
    const band = this.bands.find((each) => y >= each.top - 1 && y <= each.top + each.height + 1 && ns >= each.from && ns <= each.to);
    const off = (bar) => Math.max(bar.left - x, x - bar.right, 0) + Math.max(bar.top - y, y - bar.top - bar.height, 0);
    const bar = nearest(band?.bars ?? [], off, band?.columns ? 0 : 3);
    const arrow = nearest(this.arrows, (each) => distance(x, y, each), bar ? 1.5 : 4);
    if (arrow && !(bar && bar.right - bar.left < 8)) return { item: arrow.table.item("messages", arrow.row) };
    if (bar) return { item: band.table.item(band.layer, bar.row) };
    return band?.columns ? this.sumAt(band, ns) : null;
  }

  sumAt({ layer, process, members, known, columns: { first, step, byLabel, began } }, ns) {
    const at = Math.floor(ns / step) - first;
    if ((first + at) * step < known[0] || (first + at + 1) * step > known[1]) return { lines: [layer, "Only a part of this slice is at hand."] };
    const counted = ["ops", "transfers", "segments"].includes(layer);
    const share = (height) => `${Number((height * (counted ? 1 : 100)).toPrecision(3))}${counted ? " under way on average" : "%"}`;
    const parts = [...byLabel].map(([label, heights]) => [label, heights[at] / members]).filter((each) => each[1] > 1e-9);
    if (!parts.length && !began[at]) return null;
    const lines = [
      `${layer === "path" ? "critical path" : layer} of process${this.view.members(process) > 1 ? "es" : ""} ${this.view.nameOf(process)}`,
      `${time(step)} from ${moment((first + at) * step)}: ${number(began[at])} began`,
      ...parts.sort((a, b) => b[1] - a[1]).slice(0, 9).map(([label, height]) => phrase(LANES[layer].by && `${label ?? "unknown"}:`, share(height))),
    ];
    return { lines };
  }
}

function nearest(things, distanceTo, most) {
  let best = null;
  for (const each of things) {
    const away = distanceTo(each);
    if (away <= most) [best, most] = [each, away];
  }
  return best;
}

function distance(x, y, { x0, y0, x1, y1 }) {
  const [across, down] = [x1 - x0, y1 - y0];
  const along = clamp(((x - x0) * across + (y - y0) * down) / (across ** 2 + down ** 2 || 1), 0, 1);
  return Math.hypot(x - x0 - along * across, y - y0 - along * down);
}
