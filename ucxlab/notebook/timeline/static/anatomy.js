// What a click shows: an item taken apart, and the lines of source behind it.

const [MOST_OPS, MOST_PIECES, MOST_CAUSES] = [6, 200, 8];

// All that belongs to an item. `whole` is false if some of it could not be had.
async function related(source, item) {
  let whole = true;
  const find = async (layer, column, values) => {
    values = [...new Set(values)].filter((each) => each !== null && each !== undefined);
    if (!values.length || !source.outline.layers.includes(layer)) return [];
    const found = await source.find(layer, column, values);
    whole &&= found.whole;
    return found.items;
  };
  const distinct = (items, key) => [...new Map(items.map((each) => [each[key], each])).values()];
  const all = async (...searches) => (await Promise.all(searches)).flat();

  const callId = ["calls", "waits"].includes(item.layer) ? item.call_id : null;
  const own = callId === null
    ? await find("ops", "op_id", [item.op_id ?? item.send_op])
    : distinct(await all(find("ops", "call_id", [callId]), find("ops", "wait_call_id", [callId])), "op_id");
  const ids = own.slice(0, MOST_OPS).map((each) => each.op_id);
  const messages = item.layer === "messages"
    ? [item]
    : distinct(await all(find("messages", "send_op", ids), find("messages", "recv_op", ids)), "send_op");
  const opIds = [...new Set([...ids, ...messages.flatMap((each) => [each.send_op, each.recv_op])])];
  const [ops, pieces, waits] = await Promise.all([
    find("ops", "op_id", opIds),
    all(find("transfers", "op_id", opIds), find("segments", "op_id", opIds)),
    find("waits", "call_id", [callId]),
  ]);
  const calls = await find("calls", "call_id", [callId, ...ops.flatMap((each) => [each.call_id, each.wait_call_id])]);
  const call = calls.find((each) => each.call_id === callId);
  const spans = [item, call, ...messages, ...pieces].filter((each) => each);
  const from = Math.min(...spans.map((each) => each.start));
  const to = Math.max(...spans.map((each) => each.end + (each.ack_ns ?? 0)));
  whole &&= ops.length === opIds.length && source.holds(from, to);
  return { item, call, calls, waits, messages, ops, pieces, from, to, whole, further: own.length - ids.length };
}

function grouped(items, key) {
  const groups = new Map();
  for (const each of items) append(groups, key(each), each);
  return [...groups];
}

const lengthOf = (items) => items.reduce((sum, each) => sum + each.end - each.start, 0);

// A row for each step, on one axis of time. `select` takes an item.
function anatomy(found, theme, phases, select) {
  const { item, call, from, to } = found;
  const percent = (ns) => (100 * (clamp(ns, from, to) - from)) / Math.max(to - from, 1);
  const bar = (start, end, background, title = "") =>
    element("i", { title, style: { left: `${percent(start)}%`, width: `${percent(end) - percent(start)}%`, background } });
  const row = (depth, label, bars, note, target) =>
    element(
      "div",
      { class: "ucxlab-step" },
      element("button", { type: "button", style: { paddingLeft: `${depth * 0.9}em` }, onclick: () => select(target) }, label),
      element("span", { class: "ucxlab-bars" }, bars),
      element("span", {}, note),
    );
  const colorOf = (each) => theme.color(each.layer, each[LANES[each.layer].by] ?? null);
  const barsOf = (items) => {
    const some = Math.ceil(items.length / MOST_PIECES);
    const firsts = items.filter((_, at) => at % some === 0);
    return firsts.map((each, at) => bar(each.start, Math.max(...items.slice(at * some, (at + 1) * some).map((next) => next.end)), colorOf(each)));
  };

  const stepsOf = (op) => {
    const earlier = op.start < from && `, begun ${time(from - op.start)} earlier`;
    const name = `process ${op.process} ${WORDS.ops(op)[0]}`;
    const pieces = grouped(found.pieces.filter((each) => each.op_id === op.op_id), (each) => WORDS[each.layer](each)[0]);
    return [
      row(1, name, barsOf([op]), phrase(took(op) + (earlier || ""), failure(op)), op),
      ...pieces.map(([label, items]) => {
        const span = { start: items[0].start, end: Math.max(...items.map((each) => each.end)) };
        const open = items.find((each) => each.open)?.open;
        const bytes = items.some((each) => each.nbytes === null) ? null : items.reduce((sum, each) => sum + each.nbytes, 0);
        const note = [took({ ...span, open }), size(bytes), items.length > 1 && `${number(items.length)} pieces`];
        return row(2, label, barsOf(items), note.filter((each) => each).join(", "), items[0]);
      }),
    ];
  };

  const rows = call ? [row(0, `process ${call.process} ${call.name}`, barsOf([call]), took(call), call)] : [];
  const causes = grouped(found.waits, (each) => phrase(each.state, prefixed("· process", each.cause_process)));
  causes.sort((a, b) => lengthOf(b[1]) - lengthOf(a[1]));
  const costliest = causes.slice(0, MOST_CAUSES);
  for (const [label, items] of costliest) rows.push(row(1, label, barsOf(items), time(lengthOf(items)), items[0]));
  const paired = new Set();
  for (const message of found.messages) {
    const [bars, keys] = [[], []];
    let at = message.start;
    for (const [column, name, color] of phases) {
      if (message[column] === null) break;
      if (!message[column]) continue;
      bars.push(bar(at, (at += message[column]), color, name));
      keys.push(key(color, `${name} ${time(message[column])}`));
    }
    const total = message.ack_ns === null ? "unfinished" : time(at - message.start);
    rows.push(row(0, phrase(WORDS.messages(message)[0], route(message)), bars, total, message));
    rows.push(element("div", { class: "ucxlab-legend ucxlab-phases" }, keys));
    for (const id of [message.send_op, message.recv_op]) {
      paired.add(id);
      rows.push(...found.ops.filter((op) => op.op_id === id).flatMap(stepsOf));
    }
  }
  rows.push(...found.ops.filter((op) => !paired.has(op.op_id)).flatMap(stepsOf));

  const places = [[`${call?.name ?? "Called"}`, call?.site ?? (found.ops.length ? null : item.site)]];
  for (const [, [wait]] of call ? costliest : [[null, [item]]]) places.push([`Process ${wait.cause_process} came late to`, wait.cause_site]);
  for (const op of found.ops) {
    const [poster, waiter] = [op.call_id, op.wait_call_id].map((id) => found.calls.find((each) => each.call_id === id));
    if (!poster || poster !== call) places.push([`Process ${op.process}'s ${poster?.name ?? op.op}`, op.site]);
    if (waiter && waiter !== poster && waiter !== call) places.push([`Process ${op.process}'s ${waiter.name}`, waiter.site]);
  }
  const notes = [
    rows.length > 0 && `The bars span ${time(to - from)} from ${moment(from)}.`,
    causes.length > MOST_CAUSES && `${number(causes.length - MOST_CAUSES)} shorter waits are not listed.`,
    found.further > 0 && `${number(found.further)} further operations are not listed.`,
    !found.whole && "Some of what belongs to this may be left out, and then the counts and sums are too low.",
  ];
  return [
    ...grouped(places.filter(([, site]) => site), ([what, site]) => `${what} ${site.where}`).map(([, [place]]) => sourceLine(...place)),
    element("div", { class: "ucxlab-steps" }, rows),
    element("p", { class: "ucxlab-note" }, phrase(...notes)),
  ];
}

function sourceLine(what, { where, file, line, text }) {
  return element(
    "div",
    { class: "ucxlab-source" },
    `${what}: `,
    element("b", { title: file ?? "" }, where),
    text !== undefined && element("pre", {}, element("span", {}, `${line}  `), text),
  );
}

function key(background, label, shape = "") {
  return element("span", {}, element("i", { class: shape, style: { background } }), label);
}
