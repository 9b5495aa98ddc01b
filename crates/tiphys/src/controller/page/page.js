// Draws overview.json and search.json. Names from the cluster only ever become text nodes.

/**
 * @typedef {{destination: string, range: string?, applications: number, stale: number,
 *   standing: string, owner: string?, ownerId: string?, since: string?, reason: string?,
 *   successor: string?, weight: number?}} Slice
 * @typedef {{name: string, applications: number, blocked: number, state: string,
 *   latencyMillis: number?, slices: Slice[]}} Cluster
 * @typedef {{kind: string, summary: string, cluster: string?, applications: number,
 *   details: string[], since: string?, next: string, remedy: string}} Problem
 * @typedef {{state: string, cause: string, summary: string, details: string[], since: string?,
 *   next: string, nextAt: string?, remedy: string}} Diagnosis
 * @typedef {{id: string, host: string, state: string, standby: string?, planner: boolean,
 *   shard: number?, clusters: number, applications: number}} Replica
 * @typedef {{at: string, cluster: string, range: string?, from: string?, to: string,
 *   reason: string}} Move
 * @typedef {{namespace: string, at: string, replicas: Replica[], clusters: Cluster[],
 *   components: {name: string, tone: string, text: string}[], problems: Problem[],
 *   moves: Move[], unreadableLeases: string[]}} Overview
 * @typedef {{application: string, cluster: string, diagnosis: Diagnosis, stale: boolean, at: string,
 *   owner: {host: string}?, checkedAt: string?, sync: string,
 *   health: string}} Answer
 * @typedef {Slice & {cluster: string, isSplit: boolean}} Part
 * @typedef {Node | string} Content
 */

const POLL_MS = 2000;
const TIMEOUT_MS = 5000;
const PROBLEMS_SHOWN = 5;

const CLUSTERS_SHOWN = 24;
const MOVES_SHOWN = 10;
/** A narrower slice has no room for its name. */
const NAMED_FROM_PERCENT = 5;

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));
const search = /** @type {HTMLInputElement} */ (byId("search"));
const stateChoice = /** @type {HTMLSelectElement} */ (byId("state"));

/** @type {Record<string, string>} */
const TONES = {
  deployed: "good", Synced: "good", Healthy: "good", reachable: "good", active: "good",
  blocked: "bad", Degraded: "bad", Unknown: "bad", unreachable: "bad", unregistered: "bad",
  silent: "bad", stalled: "bad", evicted: "bad", lost: "bad",
  paused: "faint", unreported: "faint",
};
/** @param {string} word */
const toneOf = (word) => TONES[word] ?? "notable";

/** @param {string} tag @param {string} className @param {Content[]} children */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** Tells a node from its siblings across updates. @param {string} key @param {HTMLElement} node */
function keyed(key, node) {
  node.dataset.key = key;
  return node;
}

/** @param {Node} node */
const identity = (node) => `${node.nodeName} ${node instanceof HTMLElement ? (node.dataset.key ?? "") : ""}`;

/**
 * Changes only what differs, so that the selection, the focus and what is unfolded all survive.
 * @param {Element} target @param {Content[]} children
 */
function fill(target, ...children) {
  mergeChildren(target, element("div", "", ...children));
}

/** @param {Node} old @param {Node} fresh */
function mergeChildren(old, fresh) {
  /** @type {Map<string, ChildNode[]>} */
  const unused = new Map();
  for (const node of old.childNodes) unused.set(identity(node), [...(unused.get(identity(node)) ?? []), node]);
  const wanted = [...fresh.childNodes].map((node) => {
    const match = unused.get(identity(node))?.shift();
    if (match) merge(match, node);
    return match ?? node;
  });
  for (const node of [...unused.values()].flat()) node.remove();
  wanted.forEach((node, index) => {
    if (old.childNodes[index] !== node) old.insertBefore(node, old.childNodes[index] ?? null);
  });
}

/** @param {Node} old @param {Node} fresh */
function merge(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement)) {
    old.nodeValue = fresh.nodeValue;
    return;
  }
  // An age stands still while it is selected. Everything else must stay true.
  const selection = getSelection();
  if (old.tagName === "TIME" && selection?.type === "Range" && selection.containsNode(old, true)) return;
  for (const { name, value } of fresh.attributes) {
    if (name === "style") old.style.cssText = value;
    else if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  mergeChildren(old, fresh);
}

/** @param {Record<string, string>} view @param {string} className @param {Content[]} children */
function link(view, className, ...children) {
  const node = element("a", className, ...children);
  node.setAttribute("href", `?${new URLSearchParams(Object.entries(view).filter(([, value]) => value))}`);
  return node;
}

/** Sets what stands between backticks as code. @param {string} text */
const prose = (text) => text.split("`").map((part, index) => (index % 2 ? element("code", "", part) : part));

/** @param {string} label @param {Content[]} children */
const folded = (label, ...children) => element("details", "", element("summary", "folded", label), ...children);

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
  const signed = (Date.parse(now) - Date.parse(time)) / 1000;
  const seconds = Math.abs(signed);
  const [size, unit] = seconds < 120 ? [1, "s"] : seconds < 7200 ? [60, "min"] : seconds < 259200 ? [3600, "h"] : [86400, "d"];
  const length = `${Math.floor(seconds / size)} ${unit}`;
  const node = element("time", "", signed < 0 ? `in ${length}` : `${length} ago`);
  node.title = time;
  return node;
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

/** What a problem and a diagnosis both have. @param {Problem | Diagnosis} it @param {string?} command */
function advice(it, command) {
  const more = it.details.length > 0 || !command ? [] : prose(` \`${command}\` gives the details.`);
  return [
    ...(it.details.length > 0 ? [element("div", "details", it.details.join("\n"))] : []),
    keyed("advice", element("p", "", ...prose(`${it.next} ${it.remedy}`), ...more)),
  ];
}

/** @param {Problem} problem @param {Overview} overview */
function problemCard(problem, { at, namespace }) {
  const title = element("div", "title", element("h3", "", problem.summary));
  if (problem.since) title.append(element("span", "faint", "began ", ago(problem.since, at)));
  if (problem.applications > 0) {
    const view = { cause: problem.kind, cluster: problem.cluster ?? "" };
    title.append(keyed("show", element("span", "", link(view, "", `Show ${count(problem.applications, "Application")}`))));
  }
  const tone = problem.kind === "slow-cluster" || problem.kind === "busy-replica" ? "notable" : "bad";
  const isAllSaid = problem.kind === "lost-replica" || problem.kind === "slow-cluster";
  const card = element("article", `card ${tone}`, title, ...advice(problem, isAllSaid ? null : `tiphys doctor -n ${namespace}`));
  return keyed(`${problem.kind} ${problem.cluster}`, card);
}

/** @param {Overview} overview */
function drawAttention(overview) {
  /** @param {string} tone @param {string} text */
  const note = (tone, text) => keyed(text, element("div", `card ${tone}`, element("p", "", text)));
  // The first of each kind leads, so that many of one kind cannot hide another.
  const leads = overview.problems.filter((it, index, all) => it.kind !== all[index - 1]?.kind);
  const problems = [...leads, ...overview.problems.filter((it) => !leads.includes(it))];
  const cards = [
    ...overview.unreadableLeases.map((lease) => note("bad", `The Lease ${lease}`)),
    ...problems.map((problem) => problemCard(problem, overview)),
  ];
  const rest = cards.splice(Math.max(PROBLEMS_SHOWN, leads.length));
  const standby = overview.replicas.find((replica) => replica.standby)?.standby;
  fill(
    byId("attention"),
    cards.length > 0 ? element("h2", "bad", "Needs attention") : note("good", "Nothing needs attention."),
    ...cards,
    ...(rest.length > 0 ? [folded(`${rest.length} more`, ...rest)] : []),
    ...(standby ? [note("notable", `Serving only the clusters handed to Tiphys: ${standby}`)] : []),
  );
  const tiles = overview.components.map(({ name, tone, text }) => {
    // In a tally, one dead cluster must not turn the count of the living red.
    const lines = text.split(", ").map((line) => {
      const state = /^\d+ (\w+)$/.exec(line)?.[1];
      return element("dd", state ? toneOf(state) : tone, line);
    });
    return element("div", "", element("dt", "", name), ...lines);
  });
  fill(byId("components"), ...tiles);
}

/** @param {Cluster[]} clusters */
function drawClusters(clusters) {
  /** @param {Cluster} it */
  const chip = (it) => {
    const latency = it.state === "slow" && it.latencyMillis ? `, ${(it.latencyMillis / 1000).toFixed(1)} s` : "";
    const state = element("span", toneOf(it.state), `${it.state}${latency}`);
    const blocked = it.blocked > 0 ? [element("span", "bad", ` · ${it.blocked} blocked`)] : [];
    return keyed(it.name, link({ cluster: it.name }, "chip", `${it.name} `, state, ...blocked));
  };
  /** @param {Cluster} it */
  const urgency = (it) => Number(it.blocked > 0) + Number(it.state !== "reachable" && it.state !== "unreported");
  const chips = [...clusters].sort((a, b) => urgency(b) - urgency(a)).map(chip);
  const rest = chips.splice(CLUSTERS_SHOWN);
  const more = rest.length > 0 ? [folded(`${rest.length} more`, element("div", "chips", ...rest))] : [];
  fill(byId("clusters"), element("div", "chips", ...chips), ...more);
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
  const facts = [
    replica.planner && "planner",
    count(replica.applications, "Application"),
    count(replica.clusters, "cluster"),
  ];
  const state = element("span", toneOf(replica.state), replica.state);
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
  return table(["Cluster", "Slice", "Applications", "Taken", "Placed here because"], rows);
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
    const segments = held[index].map((part) => segment(part, (100 * size(part)) / widest));
    const bar = element("span", "bar", ...segments);
    bar.setAttribute("aria-hidden", "true");
    const own = element("p", "own", link({ replica: replica.host }, "", "Show its Applications"));
    const slices = element("div", "scroll", sliceTable(held[index], overview.at));
    return keyed(replica.id, element("details", "", element("summary", "replica", caption(replica), bar), own, slices));
  });
  fill(byId("fleet"), ...rows);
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
  drawAttention(overview);
  drawClusters(overview.clusters);
  drawFleet(overview, parts);

  const moves = overview.moves
    .slice(0, MOVES_SHOWN)
    .map((move) => [ago(move.at, overview.at), move.cluster, move.from ?? "–", move.to, move.reason]);
  const heading = ["When", "Cluster", "From", "To", "Because"];
  fill(byId("moves"), moves.length > 0 ? table(heading, moves) : element("p", "faint", "None yet."));
}

/** @param {Answer} app */
function applicationCard(app) {
  const { state, cause, summary, since, nextAt } = app.diagnosis;
  /** @param {string} label @param {string} word */
  const status = (label, word) => element("span", "", element("span", "faint", `${label} `), element("b", toneOf(word), word || "–"));
  const title = element("div", "title", element("h3", "", app.application), status("Sync", app.sync), status("Health", app.health));
  const verdict = element("p", "", element("b", toneOf(state), state), `: ${summary}`);
  if (since) verdict.append(element("span", "faint", " · began ", ago(since, app.at)));
  if (nextAt) verdict.append(keyed("next", element("span", "faint", " · next try ", ago(nextAt, app.at))));
  const place = element("p", "faint", "Cluster ", link({ cluster: app.cluster }, "", app.cluster));
  if (app.owner) place.append(" · replica ", link({ replica: app.owner.host }, "", app.owner.host));
  place.append(" · checked ", element("span", app.stale ? "bad" : "", ago(app.checkedAt, app.at)));
  const command = `tiphys why ${app.application}${latest ? ` -n ${latest.namespace}` : ""}`;
  const lines = cause === "deployed" ? [] : [verdict, ...advice(app.diagnosis, command)];
  return keyed(app.application, element("article", `card ${toneOf(state)}`, title, ...lines, keyed("place", place)));
}

/** @param {{total: number, page: number, pages: number, applications: Answer[]}} found */
function drawResults({ total, page, pages, applications }) {
  /** @param {number} to @param {string} label */
  const turn = (to, label) => (to >= 1 && to <= pages ? [keyed(label, link({ ...view(), page: String(to) }, "", label))] : []);
  fill(byId("found"), `${count(total, "Application")} found.`);
  fill(byId("results"), ...applications.map(applicationCard));
  const position = pages > 1 ? [element("span", "faint", `Page ${page} of ${pages}`)] : [];
  fill(byId("pages"), ...turn(page - 1, "← Previous"), ...position, ...turn(page + 1, "Next →"));
}

/** The address is the one place that holds it. */
const view = () => Object.fromEntries(new URLSearchParams(location.search));

/** Follows a change of address. The old results go at once, as they answer another question. */
function showView() {
  const { q = "", state = "", ...rest } = view();
  if (search.value.trim() !== q) search.value = q;
  stateChoice.value = state;
  const filters = ["cause", "cluster", "replica"].filter((name) => rest[name]);
  fill(byId("filters"), ...filters.map((name) => link({ ...view(), [name]: "", page: "" }, "chip", `${name}: ${rest[name]} ✕`)));
  fill(byId("found"), "Searching…");
  fill(byId("results"));
  fill(byId("pages"));
  find().catch(showConnection);
}

function followControls() {
  const wanted = { ...view(), q: search.value.trim(), state: stateChoice.value, page: "" };
  history.replaceState(null, "", link(wanted, "").getAttribute("href"));
  showView();
}

/** @param {string} url */
async function get(url) {
  const response = await fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

let searches = 0;

async function find() {
  const number = ++searches;
  const found = await get(`search.json${location.search}`);
  if (number === searches) drawResults(found);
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

search.addEventListener("input", followControls);
stateChoice.addEventListener("change", followControls);
addEventListener("popstate", showView);
document.addEventListener("click", (event) => {
  const target = event.target instanceof Element ? event.target.closest("a") : null;
  if (!target || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", target.href);
  showView();
  byId("applications").scrollIntoView();
});
document.addEventListener("keydown", (event) => {
  if (event.key !== "/" || event.target === search || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  search.focus();
});
showView();
poll();
