// Times, sizes and items in words, as units.py has them.

const [UNFINISHED, END_UNSEEN] = [1, 2];
const TIME_UNITS = ["ns", "µs", "ms", "s"];

function scaled(value, step, units) {
  let unit = 0;
  for (; unit < units.length - 1 && Math.abs(value) >= step; unit++) value /= step;
  return `${Math.abs(value) >= 100 ? Math.round(value) : Number(value.toPrecision(3))} ${units[unit]}`;
}

const time = (ns) => scaled(ns, 1000, TIME_UNITS);
const size = (bytes) => (bytes === null ? null : scaled(bytes, 1024, ["B", "KiB", "MiB", "GiB", "TiB"]));
const number = (count) => count.toLocaleString("en-US");
const phrase = (...words) => words.filter((word) => word).join(" ");
const prefixed = (words, value) => (value === null || value === undefined ? null : `${words} ${value}`);

// With all of its digits, in the unit that suits `like`.
function moment(ns, like = ns) {
  const unit = clamp(Math.floor(Math.log10(Math.abs(like) || 1) / 3), 0, 3);
  return `${Number((ns / 1000 ** unit).toFixed(3 * unit))} ${TIME_UNITS[unit]}`;
}

function took(item) {
  if (item.open === UNFINISHED) return "unfinished";
  return item.open === END_UNSEEN ? "end not observed" : time(item.end - item.start);
}

const isReceive = (op) => /_recv$/.test(op ?? "");
const packetKind = (kind) => (/^(rts|rtr|ats|atp)$/.test(kind ?? "") ? kind.toUpperCase() : kind);
const route = (item) => phrase(prefixed("by", item.protocol), prefixed("on", item.transport));
const failure = (item) => (["ok", "pending", null].includes(item.status) ? null : `status: ${item.status}`);

function culprit(wait) {
  return phrase(prefixed("because of process", wait.cause_process), prefixed("coming late to", wait.cause_site?.where));
}

// For each layer: an item's title, and further lines.
const WORDS = {
  path: () => ["critical path"],
  regions: (each) => [phrase("region", each.name)],
  calls: (each) => [
    phrase(each.name, size(each.nbytes)),
    each.count > 1 && phrase(`${number(each.count)} polls`, each.time_ns !== null && `with ${time(each.time_ns)} inside`),
    prefixed("with process", each.peer),
    each.site?.where,
  ],
  waits: (each) => [each.state, prefixed("waited for process", each.peer), culprit(each), prefixed("in", each.site?.where)],
  ops: (each) => [
    phrase(each.op, size(each.nbytes)),
    phrase(prefixed(isReceive(each.op) || each.op === "get" ? "from process" : "to process", each.peer), route(each)),
    failure(each),
    each.site?.where,
    `op_id ${each.op_id}`,
  ],
  transfers: (each) => [
    phrase(packetKind(each.kind) && `${packetKind(each.kind)}:`, each.transport, each.op, each.method),
    phrase(each.nbytes !== null && `${size(each.nbytes)} with headers`, prefixed("· peer: process", each.peer)),
    failure(each),
  ],
  segments: (each) => ["rkey_ptr copy", size(each.nbytes)],
  messages: (each) => [
    phrase(size(each.nbytes), `message, process ${each.process} → ${each.receiver}`),
    route(each),
    prefixed("tag", each.mpi_tag),
  ],
};

function described(item) {
  const [title, ...lines] = WORDS[item.layer](item);
  const when = `${took(item)}${item.layer === "messages" ? " until received" : ""}, from ${moment(item.start)}`;
  const who = item.layer === "messages" ? null : phrase(`process ${item.process}`, prefixed("· thread", item.thread));
  return [title, when, ...lines.filter((line) => line), ...(who ? [who] : [])];
}
