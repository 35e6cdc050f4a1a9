// This file builds the card of one stream.

const base = location.origin + location.pathname.replace(/\/?$/, "/");
const targetsShown = 10, hour = 3600;

// What the reader has chosen, by the id of the control: whether a part is unfolded, and the text of a filter.
const unfolded = new Map(), filters = new Map();
const idOf = (stream, part) => JSON.stringify([stream.name, part]);
const matches = (name, id) => name.toLowerCase().includes((filters.get(id) ?? "").trim().toLowerCase());

// From worst to best, which is the order of the page.
const tones = {halted: "bad", blocked: "bad", stopped: "bad", recovering: "warn", paused: "idle", new: "idle", copying: "work", running: "good"};
const warned = s => ["running", "copying", "paused"].includes(s.state) && (Boolean(s.warning) || s.parked > 0);
// A stream that is well apart from a warning comes right after those that have a fault.
const rank = s => warned(s) ? Object.keys(tones).indexOf("recovering") + 0.5 : Object.keys(tones).indexOf(s.state);
const toneOf = s => warned(s) ? "warn" : tones[s.state] ?? "warn";
const stateOf = s => warned(s) ? `${s.state} with warnings` : s.state;
const verbs = {verify: "Verifying", repair: "Rebuilding"};
const roles = {holder: "this process", standby: "this process stands by"};

const wholeNumber = new Intl.NumberFormat("en", {maximumFractionDigits: 0}), smallNumber = new Intl.NumberFormat("en", {maximumFractionDigits: 1});
const count = n => (Math.abs(n) < 10 ? smallNumber : wholeNumber).format(n);
const perSecond = n => `${count(n)}/s`;
const seconds = time => Date.parse(time) / 1000;
const utc = time => new Date(time).toISOString().replace("T", " ").slice(0, 19) + " UTC";

function duration(s) {
  for (const [unit, size] of [["d", 86400], ["h", hour], ["min", 60]]) {
    if (Math.abs(s) >= 2 * size) return `${count(s / size)} ${unit}`;
  }
  return `${count(s)} s`;
}

// withCode shows the parts of a message that are between backticks as code.
const withCode = text => text.split(/`([^`]+)`/).map((part, i) => i % 2 ? el("code", "", part) : part);
const note = (key, tone, title, ...content) => el("p", {class: `note ${tone}`, "data-key": key}, el("b", "", title), " ", ...content);
const withoutLink = runbook => runbook.replace(/ \(docs\/runbooks\.md#[\w-]+\)$/, "");
const runbookLink = (cause, text) => el("a", {href: base + "runbooks/" + encodeURIComponent(cause)}, text);

// fault puts the advice first, since what happened is often in a driver's own words.
function fault(s) {
  if (!s.runbook) return null;
  const text = withoutLink(s.runbook), link = s.cause && runbookLink(s.cause, `Runbook for ${s.cause}`);
  if (!s.advice || s.state === "paused" || !text.endsWith(`. ${s.advice}`)) {
    return note("fault", "runbook", s.state === "paused" ? s.state : s.cause, ...withCode(text), " ", link);
  }
  return note("fault", "runbook", s.cause, ...withCode(s.advice.replace(/[.;]?$/, end => end || ".")), " ", link,
    el("span", "happened", "What happened: ", ...withCode(text.slice(0, -s.advice.length - 1))));
}

function warnings(s) {
  const busy = s.cause === "busy" ? [] : s.busy ?? [];
  return [
    s.warning && note("warning", "warn", "warning", ...withCode(s.warning)),
    s.parked > 0 && !s.warning?.includes("are parked") &&
      note("parked", "warn", "parked", ...withCode(`Events are parked: ${count(s.parked)}. \`tidemark dlq list\` shows them.`)),
    ...busy.map(b => note(`lane ${b.lane}`, "warn", `lane ${b.lane}`, `held by ${b.holder} since ${utc(b.since)}`)),
  ];
}

// latest returns a column of the newest point, unless that is too old to pass for the present.
function latest(s, column, {now}) {
  const point = s.points?.at(-1);
  return point && now - point[0] < 20 ? point[column] : undefined;
}

function facts(s, clock) {
  const fact = (name, value, tone) => el("div", {"data-key": name}, el("dt", "", name), el("dd", tone, value));
  const mark = s.high_water_mark, headroom = s.oplog_headroom_seconds, busy = s.busy?.length, rate = latest(s, 2, clock);
  const headroomTone = headroom < s.lag_seconds ? "bad" : headroom < hour && s.state !== "running" && s.state !== "copying" && "warn";
  return el("dl", "",
    fact("Lag", mark.time ? duration(s.lag_seconds) : "–", s.lag_seconds >= 60 && "warn"),
    fact("Rate", rate === undefined ? "–" : perSecond(rate)),
    fact("Oplog headroom", headroom === undefined ? "unknown" : headroom < 0 ? "none left" : `${duration(headroom)} left`, headroomTone),
    fact("Applied", count(s.applied)),
    fact("Copied", count(s.copied)),
    fact("Parked", count(s.parked), s.parked > 0 && "warn"),
    fact("Lanes", count(s.lanes) + (busy ? `, ${busy} busy` : ""), busy > 0 && "warn"),
    fact("Mark", mark.time ? utc(mark.time) : "none yet"));
}

function progress(s, walk) {
  const verb = verbs[walk.mode] ?? (walk.view ? "Filling" : "Copying"), label = `${verb} ${walk.target}`;
  if (walk.view) return el("div", "walk", el("progress", {"aria-label": label}), verb);
  const total = Math.max(walk.done, walk.total), left = s.seconds_left?.[walk.target];
  return el("div", "walk", el("progress", {"aria-label": label, max: Math.max(total, 1), value: walk.done}),
    el("span", "", `${verb}: ${count(walk.done)} of about ${count(total)}`, typeof left === "number" && `, about ${duration(Math.ceil(left))} left`));
}

function reasons(target) {
  const listed = target.parked_reasons ?? [], others = target.parked - listed.reduce((sum, r) => sum + r.events, 0);
  const line = text => el("p", "reason warn", text);
  return [...listed.map(r => line(`${count(r.events)} parked: ${r.reason}`)), others > 0 && listed.length > 0 && line(`${count(others)} more parked`)];
}

function viewState(view) {
  const refreshed = view.full && view.refreshed ? `, refreshed ${utc(view.refreshed)}` : "";
  return el("p", view.state === "failed" && "reason bad", `View, ${view.state}${refreshed}`);
}

// targetsOf joins the counts, the views and the walks by name. Those that need attention come first.
function targetsOf(s) {
  const all = new Map((s.targets ?? []).map(t => [t.name, {...t, walks: []}]));
  const find = name => all.get(name) ?? all.set(name, {name, walks: []}).get(name);
  for (const view of s.views ?? []) find(view.name).view = view;
  for (const walk of s.progress ?? []) find(walk.target).walks.push(walk);
  const order = t => t.parked > 0 || t.view?.state === "failed" ? 0 : t.walks[0]?.done > 0 ? 1 : t.walks.length ? 2 : 3;
  return [...all.values()].sort((a, b) => order(a) - order(b));
}

function targetRow(s, t) {
  const number = (title, n, tone) => el("td", {class: `number ${tone || ""}`, "data-title": n !== undefined && title}, n !== undefined && count(n));
  return el("tr", {"data-key": t.name}, el("th", {scope: "row"}, t.name),
    number("Applied", t.applied), number("Copied", t.copied), number("Parked", t.parked, t.parked > 0 && "warn"),
    el("td", "activity", t.view && viewState(t.view), ...t.walks.map(walk => progress(s, walk)), ...reasons(t)));
}

const filterField = (id, label) => el("input", {type: "search", "data-id": id, "aria-label": label, placeholder: label, value: filters.get(id)});

function targets(s) {
  const all = targetsOf(s), filterId = idOf(s, "filter"), allId = idOf(s, "all targets");
  if (!all.length) return null;
  const many = all.length > targetsShown, found = many ? all.filter(t => matches(t.name, filterId)) : all;
  const shown = unfolded.get(allId) ? found : found.slice(0, targetsShown);
  const heading = (text, className) => el("th", {scope: "col", class: className}, text);
  return el("div", {class: "targets", "data-key": "targets"},
    many && el("div", "tools", filterField(filterId, "Filter the targets"), el("span", "", `${count(shown.length)} of ${count(all.length)} targets`),
      found.length > targetsShown && el("button", {"data-id": allId, "aria-expanded": String(Boolean(unfolded.get(allId)))},
        unfolded.get(allId) ? "Show fewer" : "Show all")),
    el("table", {"aria-label": `Targets of ${s.name}`},
      el("thead", "", el("tr", "", heading("Target"), ...["Applied", "Copied", "Parked"].map(text => heading(text, "number")), heading("Copy or fault", "activity"))),
      el("tbody", "", ...shown.map(t => targetRow(s, t)))));
}

// scaleFor returns the lowest number of the form 1, 2 or 5 times a power of ten that is not below the peak.
function scaleFor(peak) {
  const power = 10 ** Math.floor(Math.log10(Math.max(peak, 1)));
  return power * [1, 2, 5, 10].find(step => step * power >= peak);
}

function chart(title, s, column, format, clock) {
  const {now, span} = clock, points = (s.points ?? []).filter(p => p[0] >= now - span);
  const peak = Math.max(0, ...points.map(p => p[column])), top = scaleFor(peak), current = latest(s, column, clock);
  const x = time => Math.min(100, Math.max(0, 100 - 100 * (now - time) / span)).toFixed(2);
  const line = points.map(p => `${x(p[0])},${(100 - 100 * p[column] / top).toFixed(1)}`).join(" ");
  const label = !points.length ? "no readings yet" : (current === undefined ? "" : `now ${format(current)}, `) + `peak ${format(peak)}`;
  const svg = shape("svg", {viewBox: "0 0 100 100", preserveAspectRatio: "none", role: "img", "aria-label": `${title}, ${label}`},
    shape("path", {class: "grid", d: "M0 0H100M0 50H100M0 100H100"}));
  for (const r of s.recoveries ?? []) {
    const from = x(seconds(r.began)), to = r.ended ? x(seconds(r.ended)) : 100;
    if (to > 0) svg.append(shape("rect", {class: "fault", x: from, width: Math.max(to - from, 0.3), height: 100}, shape("title", {}, r.causes.join(", "))));
  }
  if (points.length) {
    svg.append(
      shape("polygon", {class: "area", points: `${x(points[0][0])},100 ${line} ${x(points.at(-1)[0])},100`}),
      shape("polyline", {class: "curve", points: line}));
  }
  return el("figure", "", el("figcaption", "", el("span", "", title), el("span", "", label)),
    el("div", "scale", ...[top, top / 2, 0].map(value => el("span", "", format(value)))), svg,
    el("div", "axis", el("span", "", `${duration(span)} ago`), el("span", "", "now")));
}

// list folds entries away, newest first, below a line about the newest. Each has a key, a headline and details.
function list(s, title, entries) {
  if (!entries.length) return null;
  const id = idOf(s, title);
  entries.reverse();
  return el("details", {"data-key": title, "data-id": id, open: unfolded.get(id)},
    el("summary", "", `${title} (${entries.length}), last: ${entries[0].headline}`),
    el("ul", "", ...entries.map(e => el("li", {"data-key": e.key}, el("p", "", e.headline), el("p", "happened", ...e.details)))));
}

function recovery(r) {
  const lasted = r.ended ? `lasted ${duration(seconds(r.ended) - seconds(r.began))}` : "not over";
  return {
    key: r.began, headline: [r.causes.join(" and "), utc(r.began), lasted, r.reopens > 1 && `${count(r.reopens)} reopens`].filter(Boolean).join(", "),
    details: [...withCode(withoutLink(r.runbook)), ...r.causes.flatMap(cause => [" ", runbookLink(cause, `Runbook for ${cause}`)])],
  };
}

const gap = g => ({key: g.at, headline: `${g.cause}, ${utc(g.at)}, by ${g.by}`, details: withCode(g.effect ?? "")});

// overview is what a folded card says.
function overview(s, clock) {
  const rate = latest(s, 2, clock);
  return [s.cause, s.high_water_mark.time && `lag ${duration(s.lag_seconds)}`, rate !== undefined && perSecond(rate),
    s.parked > 0 && `${count(s.parked)} parked`].filter(Boolean).join(" · ");
}

// card builds a stream's card. lost says that the process no longer answers, so the state may be out of date.
function card(s, clock, openByDefault, lost) {
  const id = idOf(s, "card"), open = unfolded.get(id) ?? openByDefault;
  const holder = s.owner ? `held by ${s.owner}` + (roles[s.role] ? ` (${roles[s.role]})` : "") : "not held here";
  const outdated = lost && s.state !== "halted";
  const title = el("div", "title", el("h2", "", el("button", {"data-id": id, "aria-expanded": String(open)}, s.name)),
    el("span", "state", outdated ? `last seen ${stateOf(s)}` : stateOf(s)), el("span", "holder", open ? holder : overview(s, clock)));
  const section = (...body) => el("section", {class: outdated ? "idle stale" : toneOf(s), "data-key": s.name}, title, ...body);
  if (!open) return section();
  return section(fault(s), ...warnings(s), facts(s, clock), targets(s),
    el("div", {class: "charts", "data-key": "charts"}, chart("Lag", s, 1, duration, clock), chart("Throughput", s, 2, perSecond, clock)),
    list(s, "Recoveries", (s.recoveries ?? []).map(recovery)),
    list(s, "Gaps", (s.gaps ?? []).map(gap)));
}

