// This file fetches the streams, and shows them.

const pollEvery = 2000, requestTimeout = 5000;
// With more streams than this, only that many cards are unfolded at first, and only if they need attention.
const openCards = 4;
const byId = id => document.getElementById(id);

let reply = {streams: []}, lastReplyAt;
let lostBecause = ""; // why the last request has failed

function summary(streams) {
  const tally = new Map();
  for (const s of streams) tally.set(stateOf(s), (tally.get(stateOf(s)) ?? 0) + 1);
  const states = [...tally].map(([state, n]) => `${n} ${state}`).join(", ");
  const tone = streams.length ? toneOf(streams[0]) : "idle";
  if (lostBecause) return {text: "No contact" + (states && `; last seen: ${states}`), tone: "bad"};
  if (reply.reload_error) return {text: ["Reload failed", states].filter(Boolean).join("; "), tone: tone === "bad" ? tone : "warn"};
  return {text: states || "No stream runs in this process", tone};
}

function lostMessage(streams) {
  const allHalted = streams.length > 0 && streams.every(s => s.state === "halted");
  return `Lost contact with tidemark (${lostBecause}). ` +
    (allHalted ? "It exits when all its streams have halted, unless it runs with `--stay`. " : "") +
    (lastReplyAt ? `What is shown is from ${utc(lastReplyAt)}. ` : "") +
    "Run `tidemark status`, which needs no running process. This page keeps trying.";
}

function showBanner(id, text) {
  byId(id).hidden = !text;
  patchChildren(byId(id), [el("span", "", ...withCode(text))]);
}

function render() {
  const streams = reply.streams.toSorted((a, b) => rank(a) - rank(b)), {text, tone} = summary(streams);
  patchChildren(byId("summary"), [document.createTextNode(text)]);
  byId("summary").className = tone;
  document.title = `${text} · tidemark`;
  showBanner("lost", lostBecause && lostMessage(streams));
  showBanner("reload", reply.reload_error ? `The configuration was not reloaded, and the streams run as before: ${reply.reload_error}` : "");

  const many = streams.length > openCards, found = many ? streams.filter(s => matches(s.name, "streams")) : streams;
  const openAtFirst = (s, i) => found.length <= openCards || (i < openCards && toneOf(s) !== "good");
  patchChildren(byId("streams"), [
    many && el("div", "tools", filterField("streams", "Filter the streams"), el("span", "", `${found.length} of ${streams.length} streams`)),
    ...found.map((s, i) => card(s, reply, openAtFirst(s, i), Boolean(lostBecause))),
  ]);
}

async function poll() {
  // A hidden page's timers may run only once a minute, so the server does its waiting.
  const serverWaits = document.hidden && Boolean(lastReplyAt) && !lostBecause;
  try {
    const response = await fetch(base + (serverWaits ? "history?wait" : "history"), {signal: AbortSignal.timeout(requestTimeout + pollEvery)});
    if (!response.ok) throw new Error(`HTTP ${response.status}`);
    reply = await response.json();
    lastReplyAt = Date.now();
    lostBecause = "";
  } catch (error) {
    lostBecause = error.message || "no reply";
  }
  if (document.hidden && !lostBecause) poll();
  else setTimeout(poll, pollEvery);
  render();
}

// The browser would fold a list by itself, but a refresh before its toggle event could undo that.
byId("streams").addEventListener("click", event => {
  const button = event.target.closest("button"), details = event.target.closest("summary")?.parentNode;
  if (!button && !details) return;
  event.preventDefault();
  unfolded.set((button ?? details).dataset.id, button ? button.getAttribute("aria-expanded") !== "true" : !details.open);
  render();
});

byId("streams").addEventListener("input", event => {
  filters.set(event.target.dataset.id, event.target.value);
  render();
});

for (const id of ["status", "metrics"]) byId(id).href = base + id;
poll();
