// Where things go: a process's lanes, the places of items within a lane, and the columns of sums.

// Heights in pixels, from the top of a row down. `by` is the label that gives the colour.
const LANES = {
  path: { height: 14, brief: 4 },
  regions: { height: 20, by: "name" },
  calls: { height: 19, by: "name" },
  waits: { height: 17, brief: 11, by: "state" },
  ops: { height: 26, by: "transport" },
  transfers: { height: 14, by: "transport" },
  segments: { height: 12 },
};

// The first lane is beside the process's name, even if there is no critical path.
function lanesOf(layers, brief, rows) {
  const stretch = rows <= 2 ? (brief ? 2.4 : 1.5) : rows <= 8 && brief ? 1.8 : 1;
  const lanes = {};
  let top = brief ? 0 : 2;
  for (const [layer, lane] of Object.entries(LANES)) {
    const height = Math.round((brief ? lane.brief : lane.height) * (layer === "path" && !brief ? 1 : stretch));
    if (!height || !(layers.includes(layer) || layer === "path")) continue;
    lanes[layer] = { top, height };
    top += height + (brief ? 0 : 2);
  }
  return { lanes, height: top + (brief ? 1 : 4) };
}

// Each row's level: the lowest that is free when it starts. Threads keep to their own.
function levelsOf({ start, end, thread }, rows, most) {
  const ends = new Map();
  const own = [];
  for (const row of rows) {
    const key = thread?.[row] ?? 0;
    if (!ends.has(key)) ends.set(key, []);
    const busy = ends.get(key);
    let level = busy.findIndex((until) => until <= start[row]);
    if (level < 0) level = busy.length;
    if (level >= most) return null;
    busy[level] = end[row];
    own.push(level);
  }
  const firsts = new Map();
  let count = 0;
  for (const key of [...ends.keys()].sort((a, b) => a - b)) {
    firsts.set(key, count);
    count += ends.get(key).length;
  }
  return count > most ? null : { count, of: own.map((level, at) => level + firsts.get(thread?.[rows[at]] ?? 0)) };
}

// For columns of `step` ns: by label the mean number of items under way, their total, and how many began.
function columnsOf(table, by, rows, from, to, step) {
  const { start, end, ns, count } = table.columns;
  const first = Math.floor(from / step);
  const length = Math.floor(to / step) - first + 1;
  const [total, began, byLabel] = [new Float64Array(length), new Float64Array(length), new Map()];
  const steps = new Map();
  for (const row of rows) {
    const label = table.slice ? table.word("label", row) : by ? table.word(by, row) : null;
    if (!byLabel.has(label)) {
      byLabel.set(label, new Float64Array(length));
      steps.set(label, new Float64Array(length + 1));
    }
    const [a, b] = [start[row] / step - first, end[row] / step - first];
    if (a >= 0 && a < length) began[Math.floor(a)] += count?.[row] ?? 1;
    const [low, high] = [Math.max(a, 0), Math.min(b, length)];
    if (high <= low) continue;
    const height = ns ? ns[row] / (end[row] - start[row]) : 1;
    const [head, tail, heights] = [Math.floor(low), Math.ceil(high) - 1, byLabel.get(label)];
    heights[head] += height * (Math.min(high, head + 1) - low);
    if (tail === head) continue;
    heights[tail] += height * (high - tail);
    steps.get(label)[head + 1] += height;
    steps.get(label)[tail] -= height;
  }
  for (const [label, heights] of byLabel) {
    const rises = steps.get(label);
    for (let at = 0, height = 0; at < length; at++) total[at] += heights[at] += height += rises[at];
  }
  return { first, length, step, byLabel, total, began };
}
