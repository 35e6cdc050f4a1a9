"use strict";

const pollEvery = 2000, requestTimeout = 5000;
const base = location.origin + location.pathname.replace(/\/?$/, "/");
const byId = id => document.getElementById(id);

// From worst to best, which is the order of the page.
const tones = {halted: "bad", blocked: "bad", stopped: "bad", recovering: "warn", new: "idle", copying: "work", running: "good"};
const warned = s => Boolean(s.warning) || s.parked > 0;
const healthy = s => s.state === "running" || s.state === "copying";
// A stream that advances while something is parked or wrong comes right after those that do not advance.
const rank = s => healthy(s) && warned(s) ? Object.keys(tones).indexOf("recovering") + 0.5 : Object.keys(tones).indexOf(s.state);
const toneOf = s => healthy(s) && warned(s) ? "warn" : tones[s.state] ?? "warn";
const stateOf = s => healthy(s) && warned(s) ? `${s.state} with warnings` : s.state;
const verbs = {verify: "Verifying", repair: "Rebuilding"};
const roles = {holder: "this process", standby: "this process stands by"};
const opened = new Set(); // the lists that the reader has unfolded

// Strings become text nodes, never markup.
function el(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children.filter(Boolean));
  return node;
}

function shape(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

const count = n => n.toLocaleString("en", {maximumFractionDigits: n < 10 ? 1 : 0});
const seconds = time => Date.parse(time) / 1000;
const utc = time => new Date(time).toISOString().replace("T", " ").slice(0, 19) + " UTC";

function duration(s) {
  for (const [unit, size] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (Math.abs(s) >= 2 * size) return `${count(s / size)} ${unit}`;
  }
  return `${count(s)} s`;
}

function chart(title, stream, column, format, {now, span}) {
  const points = (stream.points ?? []).filter(p => p[0] >= now - span);
  const peak = Math.max(0, ...points.map(p => p[column]));
  const x = time => Math.min(100, Math.max(0, 100 - 100 * (now - time) / span));
  const line = points.map(p => `${x(p[0])},${100 - 95 * p[column] / Math.max(peak, 1)}`).join(" ");
  const label = points.length ? `peak ${format(peak)}` : "no readings yet";
  const svg = shape("svg", {viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}, ${label}`});
  for (const r of stream.recoveries ?? []) {
    const from = x(seconds(r.began)), to = r.ended ? x(seconds(r.ended)) : 100;
    if (to > 0) svg.append(shape("rect", {class: "fault", x: from, width: Math.max(to - from, 0.3), height: 100}, shape("title", {}, r.cause)));
  }
  if (points.length) {
    svg.append(
      shape("polygon", {class: "area", points: `${x(points[0][0])},100 ${line} ${x(points.at(-1)[0])},100`}),
      shape("polyline", {class: "curve", points: line}));
  }
  return el("figure", "", el("figcaption", "", el("span", "", title), el("span", "", label)), svg,
    el("div", "axis", el("span", "", `${duration(span)} ago`), el("span", "", "now")));
}

function facts(s) {
  const fact = (name, value, tone) => el("div", "", el("dt", "", name), el("dd", tone, value));
  const mark = s.high_water_mark, headroom = s.oplog_headroom_seconds, busy = s.busy?.length;
  return el("dl", "",
    fact("Lag", mark.time ? duration(s.lag_seconds) : "–", s.lag_seconds >= 60 && "warn"),
    fact("Mark", mark.time ? utc(mark.time) : "none yet"),
    headroom !== undefined && fact("Oplog headroom", duration(headroom), headroom < s.lag_seconds && "bad"),
    fact("Lanes", count(s.lanes) + (busy ? `, ${busy} busy` : ""), busy && "warn"),
    fact("Applied", count(s.applied)),
    fact("Copied", count(s.copied)),
    fact("Parked", count(s.parked), s.parked && "warn"));
}

function views(s) {
  const fact = v => el("div", "", el("dt", "", `View ${v.name}`),
    el("dd", v.state === "failed" && "bad", v.full && v.refreshed ? `${v.state}, refreshed ${utc(v.refreshed)}` : v.state));
  return s.views && el("dl", "", ...s.views.map(fact));
}

function walk(w) {
  if (w.view) return el("label", "walk", `${verbs[w.mode] ?? "Filling"} the view ${w.target}`, el("progress"));
  const bar = el("progress");
  bar.max = Math.max(w.done, w.total, 1);
  bar.value = w.done;
  return el("label", "walk", `${verbs[w.mode] ?? "Copying"} ${w.target}`, bar, `${count(w.done)} of about ${count(Math.max(w.done, w.total))}`);
}

// list folds rows away, newest first, below a line about the newest.
function list(stream, title, rows) {
  if (!rows.length) return null;
  rows.reverse();
  const key = JSON.stringify([stream.name, title]);
  const details = el("details", "", el("summary", "", `${title} (${rows.length}), last: ${rows[0].slice(0, 3).join(", ")}`),
    el("table", "", ...rows.map(row => el("tr", "", ...row.map(cell => el("td", "", cell))))));
  details.open = opened.has(key);
  details.ontoggle = () => details.open ? opened.add(key) : opened.delete(key);
  return details;
}

function outcome(r) {
  const lasted = r.ended ? `lasted ${duration(seconds(r.ended) - seconds(r.began))}` : "not over";
  return r.reopens > 1 ? `${lasted}, ${count(r.reopens)} reopens` : lasted;
}

function card(s, clock) {
  const holder = s.owner ? `held by ${s.owner}` + (roles[s.role] ? ` (${roles[s.role]})` : "") : "not held here";
  return el("section", toneOf(s),
    el("div", "title", el("h2", "", s.name), el("span", "state", stateOf(s)), el("span", "holder", holder)),
    s.runbook && el("p", "note runbook", el("b", "", s.cause), s.runbook),
    s.warning && el("p", "note warn", el("b", "", "warning"), s.warning),
    s.parked > 0 && !s.warning?.includes("dlq list") &&
      el("p", "note warn", el("b", "", "parked"), `The sink lacks parked events: ${count(s.parked)}. \`tidemark dlq list\` shows them.`),
    ...(s.cause === "busy" ? [] : s.busy ?? []).map(b => el("p", "note warn", el("b", "", `lane ${b.lane}`), `held by ${b.holder} since ${utc(b.since)}`)),
    facts(s),
    views(s),
    ...(s.progress ?? []).map(walk),
    el("div", "charts", chart("Lag", s, 1, duration, clock), chart("Throughput", s, 2, n => `${count(n)}/s`, clock)),
    list(s, "Recoveries", (s.recoveries ?? []).map(r => [r.cause, utc(r.began), outcome(r), r.runbook])),
    list(s, "Gaps", (s.gaps ?? []).map(g => [g.cause, utc(g.at), `by ${g.by}`, g.effect])));
}

function summarise(text, tone) {
  byId("summary").textContent = text;
  byId("summary").className = tone;
  document.title = `${text} · tidemark`;
}

function show(reply) {
  const streams = reply.streams.sort((a, b) => rank(a) - rank(b));
  const tally = new Map();
  for (const s of streams) tally.set(stateOf(s), (tally.get(stateOf(s)) ?? 0) + 1);
  summarise([...tally].map(([state, n]) => `${n} ${state}`).join(", ") || "No stream runs in this process", streams.length ? toneOf(streams[0]) : "idle");
  // Someone who is copying a runbook keeps the selection, unless a state has changed.
  const states = JSON.stringify(streams.map(s => [s.name, stateOf(s), s.cause]));
  if (getSelection().isCollapsed || states !== show.states) byId("streams").replaceChildren(...streams.map(s => card(s, reply)));
  show.states = states;
}

let lastReplyAt;

async function poll() {
  let lost = false;
  try {
    const response = await fetch(base + "history", {signal: AbortSignal.timeout(requestTimeout)});
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    show(await response.json());
    lastReplyAt = Date.now();
  } catch (error) {
    lost = true;
    summarise("No contact", "bad");
    byId("lost").textContent = `Lost contact with tidemark (${error.message}). ` +
      (lastReplyAt ? `What is shown is from ${utc(lastReplyAt)}. ` : "") + "Trying again.";
  }
  byId("lost").hidden = !lost;
  byId("streams").classList.toggle("stale", lost);
  setTimeout(poll, pollEvery);
}

for (const id of ["status", "metrics"]) byId(id).href = base + id;
poll();
