// Draws the fleet from overview.json. Names from the cluster only ever become text nodes.

/**
 * @typedef {{destination: string, range: string?, applications: number, stale: number,
 *   standing: string, owner: string?, ownerId: string?, since: string?, reason: string?,
 *   successor: string?, weight: number?}} Slice
 * @typedef {{name: string, applications: number, slices: Slice[]}} Cluster
 * @typedef {{id: string, host: string, state: string, standby: string?, planner: boolean,
 *   shard: number?, clusters: number, applications: number}} Replica
 * @typedef {{at: string, cluster: string, range: string?, from: string?, to: string,
 *   reason: string}} Move
 * @typedef {{namespace: string, at: string, replicas: Replica[], clusters: Cluster[],
 *   moves: Move[], unreadableLeases: string[]}} Overview
 * @typedef {{application: string, cluster: string, standing: string, stale: boolean, at: string,
 *   owner: {host: string, reason: string}?, checkedAt: string?, sync: string,
 *   health: string}} Answer
 * @typedef {Slice & {cluster: string, isSplit: boolean}} Part
 * @typedef {Node | string} Content
 */

const POLL_MS = 2000;
const TIMEOUT_MS = 5000;
const PROBLEMS_SHOWN = 10;
const MOVES_SHOWN = 10;
/** A narrower slice has no room for its name. */
const NAMED_FROM_PERCENT = 5;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const search = /** @type {HTMLInputElement} */ (byId("search"));

/** @param {string} tag @param {string} className @param {Content[]} children */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/**
 * Leaves an unchanged part alone, so that a selection survives and a screen reader stays quiet.
 * @param {Element} target @param {Content[]} children
 */
function fill(target, ...children) {
  const fresh = element("div", "", ...children);
  if (fresh.innerHTML !== target.innerHTML) target.replaceChildren(...fresh.childNodes);
}

/** @param {string[]} heading @param {Content[][]} rows */
function table(heading, rows) {
  /** @param {string} tag @param {Content[]} cells */
  const row = (tag, cells) => element("tr", "", ...cells.map((cell) => element(tag, "", cell)));
  const body = element("tbody", "", ...rows.map((cells) => row("td", cells)));
  return element("table", "", element("thead", "", row("th", heading)), body);
}

/** @param {number} number @param {string} noun */
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number[]} numbers */
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);

/** Both times are the server's, so this browser's clock does not matter.
 * @param {string?} time @param {string} now */
function ago(time, now) {
  if (!time) return "never";
  const seconds = Math.max(0, (Date.parse(now) - Date.parse(time)) / 1000);
  if (seconds < 120) return `${Math.floor(seconds)} s ago`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 259200 ? `${Math.floor(seconds / 3600)} h ago` : `${Math.floor(seconds / 86400)} d ago`;
}

/** A cluster keeps its colour wherever it goes. Reds are kept for faults. @param {string} name */
function hue(name) {
  const hash = [...name].reduce((hash, letter) => Math.imul(hash ^ letter.charCodeAt(0), 0x9e3779b1), 1);
  return 40 + ((hash >>> 8) % 270);
}

/** @param {Slice} slice */
function fault(slice) {
  if (slice.applications === 0) return null;
  if (slice.standing === "unowned") return `${count(slice.applications, "Application")} without an owner`;
  if (slice.standing === "quarantined") return `${count(slice.applications, "Application")} quarantined`;
  return slice.stale > 0 ? `${count(slice.stale, "Application")} not being checked` : null;
}

/** @param {Overview} overview @param {Part[]} parts */
function drawAttention(overview, parts) {
  const failing = overview.replicas.filter(({ state }) => state === "silent" || state === "stalled");
  const problems = [
    ...parts.filter(fault).map((part) => `${part.cluster}: ${fault(part)}`),
    ...failing.map((replica) => `${replica.host} is ${replica.state}`),
    ...overview.unreadableLeases.map((lease) => `Lease ${lease}`),
  ];
  const shown = problems.slice(0, PROBLEMS_SHOWN);
  if (problems.length > shown.length) shown.push(`and ${problems.length - shown.length} more`);
  const standby = overview.replicas.find((replica) => replica.standby)?.standby;
  const target = byId("attention");
  target.className = problems.length > 0 ? "bad" : standby ? "notable" : "good";
  if (problems.length > 0) {
    const items = shown.map((problem) => element("li", "", problem));
    fill(target, element("strong", "", "Needs attention"), element("ul", "", ...items));
  } else if (standby) {
    fill(target, `Serving only the clusters handed to Tiphys: ${standby}`);
  } else {
    fill(target, "Every Application that is not paused has an owner and is being checked.");
  }
}

/** @param {Part} part @param {number} percent */
function segment(part, percent) {
  const marks = [part.isSplit && "split", part.successor && "moving", fault(part) && "fault"];
  const name = percent >= NAMED_FROM_PERCENT ? part.cluster : "";
  const node = element("span", ["slice", ...marks].filter(Boolean).join(" "), name);
  node.title = `${part.cluster}: ${count(part.applications, "Application")}`;
  node.style.width = `${percent.toFixed(2)}%`;
  node.style.setProperty("--hue", String(hue(part.cluster)));
  return node;
}

/** @param {Replica} replica */
function caption(replica) {
  const tone = { active: "good", silent: "bad", stalled: "bad", evicted: "bad" }[replica.state];
  const facts = [
    replica.planner && "planner",
    count(replica.applications, "Application"),
    count(replica.clusters, "cluster"),
  ];
  const state = element("span", tone ?? "notable", replica.state);
  const line = element("small", "", state, ...facts.filter(Boolean).map((fact) => ` · ${fact}`));
  return element("span", "", element("strong", "", replica.host), line);
}

/** @param {Part[]} parts @param {string} now */
function sliceTable(parts, now) {
  const rows = parts.map((part) => [
    part.cluster,
    part.range ?? "all",
    String(part.applications),
    ago(part.since, now),
    fault(part) ?? (part.successor ? `moving to ${part.successor}` : (part.reason ?? "")),
  ]);
  return table(["Cluster", "Slice", "Applications", "Taken", "Because"], rows);
}

/** Each replica keeps its row, and with it the focus and whether it is open. @param {string} id */
function rowOf(id) {
  const known = document.getElementById(`replica-${id}`);
  if (known) return /** @type {HTMLDetailsElement} */ (known);
  const row = document.createElement("details");
  row.id = `replica-${id}`;
  row.append(element("summary", ""), element("div", "scroll"));
  row.addEventListener("toggle", () => latest && draw(latest));
  return row;
}

/** @param {Overview} overview @param {Part[]} parts */
function drawFleet(overview, parts) {
  const owned = parts.filter((part) => part.ownerId && part.applications > 0);
  const isMeasured = owned.length > 0 && owned.every((part) => part.weight);
  /** @param {Part} part */
  const size = (part) => (isMeasured ? (part.weight ?? 0) : part.applications);
  const held = overview.replicas.map((replica) =>
    owned.filter((part) => part.ownerId === replica.id).sort((a, b) => size(b) - size(a)),
  );
  const widest = Math.max(1, ...held.map((parts) => sum(parts.map(size))));
  const measure = isMeasured ? "measured load" : "number of Applications";
  fill(byId("scale"), `Clusters are sized by ${measure}. A striped one is split between replicas.`);

  const rows = overview.replicas.map((replica, index) => {
    const row = rowOf(replica.id);
    const segments = held[index].map((part) => segment(part, (100 * size(part)) / widest));
    const bar = element("span", "bar", ...segments);
    bar.setAttribute("aria-hidden", "true");
    fill(row.children[0], caption(replica), bar);
    fill(row.children[1], row.open ? sliceTable(held[index], overview.at) : "");
    return row;
  });
  const fleet = byId("fleet");
  for (const old of [...fleet.children]) {
    if (!rows.some((row) => row === old)) old.remove();
  }
  rows.forEach((row, index) => {
    if (fleet.children[index] !== row) fleet.insertBefore(row, fleet.children[index] ?? null);
  });
}

/** @param {Overview} overview */
function draw(overview) {
  const parts = overview.clusters.flatMap(({ name, slices }) => {
    const isSplit = new Set(slices.map((slice) => slice.ownerId)).size > 1;
    return slices.map((slice) => ({ ...slice, cluster: name, isSplit }));
  });
  const applications = count(sum(overview.clusters.map((it) => it.applications)), "Application");
  const clusters = count(overview.clusters.length, "cluster");
  fill(byId("summary"), `${applications} in ${clusters}, namespace ${overview.namespace}`);
  drawAttention(overview, parts);
  drawFleet(overview, parts);

  const moves = overview.moves
    .slice(0, MOVES_SHOWN)
    .map((move) => [ago(move.at, overview.at), move.cluster, move.from ?? "–", move.to, move.reason]);
  const heading = ["When", "Cluster", "From", "To", "Because"];
  fill(byId("moves"), moves.length > 0 ? table(heading, moves) : element("p", "faint", "None yet."));
}

/** @param {{total: number, applications: Answer[]}} found */
function drawResults({ total, applications }) {
  const rows = applications.map((app) => [
    app.application,
    app.cluster,
    app.standing === "owned" && app.owner ? app.owner.host : element("span", "notable", app.standing),
    element("span", app.stale ? "bad" : "", ago(app.checkedAt, app.at), app.stale ? " (stale)" : ""),
    [app.sync, app.health].filter(Boolean).join(", "),
    app.owner?.reason ?? "",
  ]);
  const more = total > rows.length ? `; these are the first ${rows.length}` : "";
  fill(byId("found"), `${count(total, "Application")} found${more}.`);
  const heading = ["Application", "Cluster", "Owner", "Checked", "Status", "Because"];
  fill(byId("results"), rows.length > 0 ? table(heading, rows) : "");
}

/** @param {string} url */
async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

async function find() {
  const query = search.value.trim();
  const found = query ? await get(`search.json?q=${encodeURIComponent(query)}`) : null;
  if (query !== search.value.trim()) return;
  if (found) return drawResults(found);
  fill(byId("found"));
  fill(byId("results"));
}

/** @param {unknown} [error] */
function showConnection(error) {
  const why = error instanceof Error ? error.message : String(error);
  document.body.classList.toggle("offline", Boolean(error));
  byId("connection").className = error ? "bad" : "good";
  fill(byId("connection"), error ? `Out of date: ${why}` : "Live");
}

/** @type {Overview?} */
let latest = null;

async function poll() {
  try {
    if (!document.hidden) {
      latest = /** @type {Overview} */ (await get("overview.json"));
      draw(latest);
      await find();
      showConnection();
    }
  } catch (error) {
    showConnection(error);
  }
  setTimeout(poll, POLL_MS);
}

search.addEventListener("input", () => find().catch(showConnection));
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
poll();
