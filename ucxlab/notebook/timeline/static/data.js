// Reads what scenes.py packs.

function unpack(bytes) {
  const length = new DataView(bytes.buffer, bytes.byteOffset).getUint32(0, true);
  const planes = bytes.subarray(4 + length);
  return JSON.parse(new TextDecoder().decode(bytes.subarray(4, 4 + length)), (_, value) => {
    if (value?.$array) return unpackArray(planes, ...value.$array);
    return value?.columns ? new Table(value) : value;
  });
}

function unpackArray(planes, at, rows, width, first) {
  const values = new Float64Array(rows);
  for (let row = 0, value = first; row < rows; row++) {
    let coded = 0;
    for (let byte = width - 1; byte >= 0; byte--) coded = coded * 256 + planes[at + byte * rows + row];
    values[row] = value += coded % 2 ? -(coded + 1) / 2 : coded / 2;
  }
  return values;
}

// Items, or if it has a `slice`, sums over slices of so many nanoseconds.
class Table {
  constructor({ rows, columns, words, sites = {}, slice }) {
    Object.assign(this, { rows, columns, words, sites, slice });
    if (!rows) return;
    const { start, length } = columns;
    columns.end = start.map((each, row) => (each + length[row]) * (slice ?? 1));
    columns.start = start.map((each) => each * (slice ?? 1));
    delete columns.length;
  }

  // The rows of a process that touch a time, in order of their start; of two that start together, the longer first.
  within(process, from, to) {
    const { start, end } = this.columns;
    if (!this.byProcess) {
      this.byProcess = new Map();
      for (let row = 0; row < this.rows; row++) append(this.byProcess, this.columns.process[row], row);
      for (const rows of this.byProcess.values()) rows.sort((a, b) => start[a] - start[b] || end[b] - end[a]);
    }
    return (this.byProcess.get(process) ?? []).filter((row) => start[row] <= to && end[row] >= from);
  }

  word(column, row) {
    return this.words[column]?.[this.columns[column][row]] ?? null;
  }

  // A row as an object, with null for what was not observed.
  item(layer, row) {
    const item = { layer };
    for (const [name, column] of Object.entries(this.columns)) {
      const value = column[row];
      if (name in this.words) item[name] = this.word(name, row);
      else if (name.endsWith("site")) item[name] = this.sites[value] ?? null;
      else item[name] = value < 0 && name !== "start" && name !== "end" ? null : value;
    }
    return item;
  }

  items(layer, wanted = () => true) {
    const found = [];
    for (let row = 0; row < this.rows; row++) if (wanted(row)) found.push(this.item(layer, row));
    return found.sort((a, b) => a.start - b.start);
  }
}

function append(map, key, value) {
  if (map.has(key)) map.get(key).push(value);
  else map.set(key, [value]);
}

function clamp(value, low, high) {
  return Math.max(low, Math.min(high, value));
}

// Children that are strings become text, never markup.
function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name === "style") Object.assign(made.style, value);
    else if (name.startsWith("on")) made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children.flat().filter((child) => child));
  return made;
}
