// The status page. Everything is built as DOM nodes and text, never as HTML, so users' text stays text.

const REFRESH_MS = 1000;
const TONES = {
  TRUSTED: "good", SUCCEEDED: "good", ACTIVE: "good", DONE: "good",
  CLOCK_UNCERTAIN: "bad", FAILED: "bad", IN_DOUBT: "bad",
  EXPIRED: "warn", PAUSED: "warn", WAITING: "warn", SKIPPED: "warn", OPEN: "warn",
};

// Building blocks.

function make(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children.flat().filter((child) => child || child === 0));
  return element;
}
const h = (tag, attributes, ...children) => make(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  make(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

const card = (title, ...body) => h("section", {}, h("h2", {}, title), ...body);
const wide = (title, ...body) => h("section", { class: "wide" }, h("h2", {}, title), ...body);
const banner = (tone, title, text) => h("p", { class: `banner ${tone}` }, h("b", {}, title), h("span", {}, text));
const state = (name) => h("span", { class: TONES[name] ?? "" }, name);
const whole = (text) => text && h("span", {}, text);

function facts(pairs) {
  const known = Object.entries(pairs).filter(([, value]) => value || value === 0);
  return h("dl", {}, known.flatMap(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));
}

function table(columns, items) {
  if (!items.length) return h("p", { class: "dim" }, "None.");
  const row = (item) => Object.entries(columns).map(([name, cell]) => h("td", { "data-heading": name }, cell(item)));
  return h("table", {},
    h("thead", {}, h("tr", {}, Object.keys(columns).map((name) => h("th", {}, name)))),
    h("tbody", {}, items.map((item) => h("tr", {}, row(item)))));
}

// Words and numbers.

function span(seconds) {
  const size = Math.abs(seconds);
  for (const [unit, length] of [["days", 86400], ["h", 3600], ["min", 60]]) {
    if (size >= 2 * length) return `${Math.round(size / length).toLocaleString("en")} ${unit}`;
  }
  return size >= 1 ? `${size.toFixed(size < 10 ? 1 : 0)} s` : `${(size * 1000).toFixed(size < 0.01 ? 2 : 0)} ms`;
}
const signed = (seconds) => (seconds === null ? "" : `${seconds < 0 ? "−" : "+"}${span(seconds)}`);
const size = (bytes) => (bytes < 2 ** 30 ? `${(bytes / 2 ** 20).toFixed(1)} MiB` : `${(bytes / 2 ** 30).toFixed(1)} GiB`);
const utc = (stamp) => stamp && stamp.replace("T", " ").replace(/(\.\d{3})\d*/, "$1").replace("Z", " UTC");
const counted = (counts) =>
  Object.entries(counts).map(([name, count]) => `${count.toLocaleString("en")} ${name.toLowerCase().replace("_", " ")}`)
    .join(", ") || "none";
const quoted = (word) => (/^[\w@%+=:,./-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`);

// By the authority's time, since the reader's may be wrong too.
function relative(stamp, now) {
  if (!stamp || !now) return utc(stamp);
  const seconds = (Date.parse(stamp) - Date.parse(now)) / 1000;
  return h("span", { title: utc(stamp) }, seconds < 0 ? `${span(seconds)} ago` : `in ${span(seconds)}`);
}

const timing = (s) => (s.cron ? `${s.cron} in ${s.zone}` : s.interval ? `every ${span(s.interval)}` : "once");
const place = () => new URLSearchParams(location.hash.slice(1));

function address(more) {
  const namespace = place().get("namespace");
  return `#${new URLSearchParams({ ...(namespace && { namespace }), ...more })}`;
}
const link = (id) => h("a", { href: address({ story: id }) }, id);

const schedules = (items, now) =>
  table({ Schedule: (s) => link(s.id), Action: (s) => s.action, When: timing, Due: (s) => relative(s.next_at, now) }, items);
const runs = (items, now) =>
  table({
    Run: (r) => link(r.id), State: (r) => state(r.state), Action: (r) => r.action,
    Due: (r) => relative(r.scheduled_at, now), Error: (r) => r.error?.slice(0, 120),
  }, items);

// The clock's offset and bound, against the budget. What lies beyond the scale is drawn at its edge.
function plot(points, budget) {
  const width = Math.min(innerWidth, 1160) - 62, left = 62, bottom = 132, count = Math.max(points.length, 60);
  const x = (index) => left + ((width - left) * (index + count - points.length)) / (count - 1);
  const y = (seconds) => 68 - 48 * Math.max(-1.3, Math.min(1.3, seconds / budget));
  const stretches = [[]];
  points.forEach(([offset, error], index) => {
    if (offset === null) stretches.push([]);
    else stretches.at(-1).push([x(index), offset, error]);
  });
  const path = (stretch, side) => stretch.map(([at, offset, error]) => `${at},${y(offset + side * error)}`);
  const level = (seconds, look) => [
    svg("line", { class: look, x1: left, x2: width, y1: y(seconds), y2: y(seconds) }),
    svg("text", { x: left - 6, y: y(seconds) + 4, "text-anchor": "end" }, seconds ? signed(seconds) : "0"),
  ];
  return svg("svg", { viewBox: `0 0 ${width} 150`, role: "img", "aria-label": "The clock's offset over time" },
    points.map(([, , trusted], i) =>
      !trusted && svg("rect", { class: "held", x: x(i - 0.5), width: x(1) - x(0), y: 4, height: bottom - 4 })),
    level(budget, "budget"), level(0, "zero"), level(-budget, "budget"),
    stretches.map((one) => svg("polygon", { class: "bound", points: [...path(one, 1), ...path(one, -1).reverse()] })),
    stretches.map((one) => svg("polyline", { class: "offset", points: path(one, 0) })),
    svg("text", { x: left, y: 146 }, `${span(count)} ago`),
    svg("text", { x: width, y: 146, "text-anchor": "end" }, "now"));
}

// The three views.

function summary({ status, now, plot: points, namespaces, overdue, upcoming, doubts, recent }) {
  const { clock, leading } = status, trusted = clock.state === "TRUSTED", menu = document.querySelector("#namespace");
  if (menu.textContent !== namespaces.join("")) menu.replaceChildren(...namespaces.map((n) => h("option", {}, n)));
  menu.hidden = namespaces.length < 2;
  if (document.activeElement !== menu) menu.value = status.namespace;
  const error = clock.latest && (Date.parse(clock.latest) - Date.parse(clock.earliest)) / 2000;
  const others = status.alerts.filter((alert) => alert.name !== "ClockUncertain");
  return [
    banner(trusted ? (clock.reason ? "warn" : "good") : "bad", clock.state,
      clock.reason ?? `This host is ${signed(clock.offset)} from true time, known to ±${span(points.at(-1)?.[1] || error)}.`),
    !leading && status.leader_overridden && banner("warn", "Override", "The leader's clock is overridden."),
    ...others.map((alert) => banner("bad", alert.name, alert.summary)),
    wide("Offset and bound, against the skew budget", plot(points, clock.skew_budget)),
    card("Time sources", table({
      Source: (s) => s.name, Offset: (s) => whole(signed(s.offset)), Error: (s) => s.error !== null && whole(`±${span(s.error)}`),
      State: (s) => h("b", { class: s.problem ? "bad" : "good" }, s.problem ?? "agrees"),
    }, clock.sources)),
    card("Leader and store", facts({
      Leader: `${status.leader ?? "none"} (${leading ? "this node" : "this node stands by"}), term ${status.authority_version}`,
      Store: status.store + (status.store_problem ? ` is unavailable: ${status.store_problem}` : ""),
      Used: status.store_quota && `${size(status.store_used)} of ${size(status.store_quota)}`,
      Schedules: leading && counted(status.schedules),
      Runs: leading && `${counted(status.runs)}; ${status.backlog.toLocaleString("en")} due`,
    })),
    ...(recent ? [
      doubts.length > 0 && wide("In doubt", runs(doubts, now)),
      wide("Overdue", schedules(overdue, now)),
      wide("Upcoming", schedules(upcoming, now)),
      wide(`Workers (${status.workers.length})`, table({
        Worker: (w) => w.id, Busy: (w) => `${w.running} of ${w.slots}`,
        Clock: (w) => w.clock_offset !== null && whole(signed(w.clock_offset)), Actions: (w) => [...w.actions].sort().join(", "),
      }, status.workers.slice(0, 50))),
      wide("Latest to finish", runs(recent, now)),
    ] : [wide("Work", h("p", { class: "dim" }, "Only the leader's page shows work."))]),
  ];
}

const search = (found) => [wide("Schedules", schedules(found.schedules)), wide("Runs", runs(found.runs))];

function story({ why, schedule, run, runs: latest, steps, more_steps: more }) {
  const namespace = place().get("namespace") ?? document.querySelector("#namespace").value;
  const resolve = (step) => run.state === "IN_DOUBT" && step.kind === "effect" && step.state === "OPEN" && [
    h("p", {}, "Ask the provider about that key, then run one of:"),
    ...["--performed", "--not-performed"].map((flag) => h("code", {},
      `clockfence run resolve ${flag}${namespace ? ` --namespace ${namespace}` : ""} -- ${quoted(run.id)} ${quoted(step.name)}`)),
  ];
  return [
    banner(TONES[run?.state] ?? "dim", run?.id ?? schedule?.id ?? "", why),
    run && card("Run", facts({
      State: state(run.state), Action: run.action, Payload: run.payload, Due: utc(run.not_before), Zone: run.zone,
      "Stands for": run.coalesced && `${run.coalesced.count} boundaries`, Expires: utc(run.expires_at),
      Finished: utc(run.finished_at), Result: run.result, Error: run.error,
    })),
    schedule && card("Schedule", facts({
      Id: link(schedule.id), State: state(schedule.state), Action: schedule.action, When: timing(schedule),
      Next: utc(schedule.next_at), Policy: !schedule.run_id && `missed ${schedule.missed}, overlap ${schedule.overlap}`,
      Labels: Object.entries(schedule.labels).map((pair) => pair.join("=")).join(", "),
    })),
    latest && wide("Its latest runs", runs(latest)),
    run && wide("Attempts", table({
      Worker: (c) => c.worker, Attempt: (c) => c.attempt, Token: (c) => whole(`${c.token}`), Claimed: (c) => utc(c.claimed_at),
      Clock: (c) => `${c.clock.source}, host ${signed(c.clock.offset)}`, Ending: (c) => c.ending ?? "held",
    }, run.claims)),
    ...(steps ?? []).map((step) => wide(`${step.kind}: ${step.name}`, facts({
      State: state(step.state), Input: step.input, "Idempotency key": step.idempotency_key, Until: utc(step.wake_at),
      Started: utc(step.started_at), Result: step.lost ? "lost" : step.result, Error: step.error,
      Pinned: step.pinned && "Every replay meets this failure again.", "Settled by": step.settled_by, Note: step.note,
      Warning: step.contradicted && "A later report contradicted this answer.",
    }), resolve(step))),
    more && wide("More steps", h("code", {}, `clockfence run explain -- ${quoted(run.id)}`)),
  ];
}

// Keeping it live.

let latestRequest = 0, timer;

async function refresh() {
  clearTimeout(timer);
  const request = ++latestRequest, at = place(), trouble = document.querySelector("#trouble");
  const view = at.has("story") ? story : at.has("search") ? search : summary;
  const query = new URLSearchParams({ namespace: at.get("namespace") ?? "", q: at.get(view.name) ?? "" });
  let parts, problem = "";
  try {
    const url = new URL(`data/${view.name}?${query}`, location.origin + location.pathname);
    const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
    if (response.ok) parts = view(await response.json()).filter(Boolean);
    else [parts, problem] = [[], await response.text()];
  } catch (error) {
    problem = `This node does not answer, so what is below may be old (${error.message}).`;
  }
  if (request !== latestRequest) return;
  [trouble.textContent, trouble.hidden] = [problem, !problem];
  if (parts) show(parts);
  timer = setTimeout(refresh, REFRESH_MS);
}

// Only what has changed is replaced, and never what the reader is selecting.
function show(parts) {
  const main = document.querySelector("main"), selection = getSelection();
  parts.forEach((part, index) => {
    const old = main.children[index];
    if (!old) main.append(part);
    else if (!old.isEqualNode(part) && (selection.isCollapsed || !old.contains(selection.anchorNode))) old.replaceWith(part);
  });
  while (main.children.length > parts.length) main.lastChild.remove();
}

addEventListener("hashchange", () => {
  getSelection().removeAllRanges();
  refresh();
});
document.querySelector("#home").addEventListener("click", (event) => {
  event.currentTarget.href = address({});
});
document.querySelector("#namespace").addEventListener("change", (event) => {
  location.hash = new URLSearchParams({ namespace: event.target.value });
});
document.querySelector("#search").addEventListener("submit", (event) => {
  event.preventDefault();
  const text = event.target.q.value.trim();
  location.hash = address(text ? { search: text } : {});
});
refresh();
