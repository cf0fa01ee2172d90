// Polls status.json and redraws the page. Rates are differences between two polls.
// Names come from operators, so everything enters the page as text.
"use strict";

const POLL_MS = 1000;
const STATEMENTS_POLL_MS = 10000;
const HISTORY_LENGTH = 60;
const SYSTEM_SHARD = 32767;
const GROUP_COLOURS = ["#3572b0", "#b8621b", "#2a8577", "#8a56ac", "#a83f62", "#66752a", "#586675"];
const histories = new Map();
let previous = null;

const colour = (gid) => GROUP_COLOURS[(gid - 1) % GROUP_COLOURS.length];
const sum = (numbers) => numbers.reduce((total, number) => total + number, 0);
const shardName = (shard) => (shard === SYSTEM_SHARD ? "sys" : String(shard));

// The growth per second of a node's counters with this prefix. A restart sets them back.
function rate(status, node, prefix) {
  const before = previous?.nodes.find((other) => other.id === node.id && other.state !== "down");
  if (!before) return 0;
  const total = ({ counters }) => sum(Object.keys(counters).filter((name) => name.startsWith(prefix)).map((name) => counters[name]));
  return (Math.max(0, total(node) - total(before)) * 1000) / (status.at - previous.at);
}

// The upper bound of the bucket that holds this share of the last poll's statements.
function latencyMs(status, share) {
  const counts = status.latencyBuckets.map((count, index) => Math.max(0, count - (previous ?? status).latencyBuckets[index]));
  let wanted = sum(counts) * share;
  return wanted ? 2 ** counts.findIndex((count) => (wanted -= count) <= 0) / 1000 : null;
}

function figure(label, value, format) {
  const history = [...(histories.get(label) ?? []), value ?? 0].slice(-HISTORY_LENGTH);
  histories.set(label, history);
  const chart = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  const line = document.createElementNS(chart.namespaceURI, "polyline");
  const peak = Math.max(...history) || 1;
  chart.setAttribute("viewBox", `0 0 ${Math.max(history.length - 1, 1)} 1`);
  chart.setAttribute("preserveAspectRatio", "none");
  line.setAttribute("points", history.map((point, index) => `${index},${1 - (0.9 * point) / peak}`).join(" "));
  chart.append(line);
  const reading = element("strong", {}, value === null ? "–" : format(value));
  return element("div", { className: "card" }, element("small", {}, label), reading, chart);
}

function drawFigures(status) {
  const total = (prefix) => sum(status.nodes.map((node) => rate(status, node, prefix)));
  const reads = total("reads_");
  const milliseconds = (value) => Number(value.toPrecision(2));
  fill(
    "figures",
    figure("Commits a second", total("commits_"), whole),
    figure("Reads a second", reads, whole),
    figure("Reads served locally", reads ? total("reads_local") / reads : null, (share) => `${(share * 100).toFixed(1)}%`),
    figure("Latency here, p50 / p99", latencyMs(status, 0.99), (p99) => `${milliseconds(latencyMs(status, 0.5))} / ${milliseconds(p99)} ms`),
    figure("Greatest lag", Math.max(...status.nodes.map((node) => node.lag)), (lag) => plural(lag, "record")),
  );
}

function nodeCard(status, node) {
  const notes = [node.kind !== "full" && node.kind, node.id === status.node && "this one"].filter(Boolean);
  const activity = `${whole(rate(status, node, "commits_"))} commits/s · ${whole(rate(status, node, "reads_"))} reads/s · lag ${whole(node.lag)}`;
  return element(
    "div",
    { className: "card node" },
    element("span", { className: `state ${node.state === "quarantined" ? "down" : node.state}` }, node.state),
    element("b", {}, `Node ${node.id}`),
    notes.length ? ` (${notes.join(", ")})` : "",
    element("small", {}, node.address),
    element("small", {}, node.state === "down" ? "not answering" : activity),
    node.complaint ? element("small", { className: "down" }, `Not serving: ${node.complaint}.`) : "",
    node.clockComplaint ? element("small", { className: "down" }, `Clock: ${node.clockComplaint}.`) : "",
  );
}

function drawGroups(status, gids, sites) {
  const rows = gids.map((gid) => {
    const shards = status.shards.filter((shard) => shard.gid === gid && shard.shard !== SYSTEM_SHARD);
    const swatch = element("span", { className: "swatch", style: `background: ${colour(gid)}` });
    const holds = element("small", {}, `${plural(shards.length, "shard")}, ${size(sum(shards.map((shard) => shard.bytes)))}`);
    const cells = sites.map((site) => {
      const nodes = status.nodes.filter((node) => node.gid === gid && node.site === site);
      return element("td", {}, ...nodes.map((node) => nodeCard(status, node)));
    });
    return element("tr", {}, element("th", {}, swatch, `Group ${gid}`, holds), ...cells);
  });
  const header = element("tr", {}, element("td", {}), ...sites.map((site) => element("th", {}, site)));
  fill("groups", element("thead", {}, header), element("tbody", {}, ...rows));
}

function drawShards(status) {
  const tiles = status.shards.map(({ shard, gid, bytes, moving }) => {
    const title = `Shard ${shardName(shard)}: group ${gid}, ${size(bytes)}`;
    return element("div", { className: moving ? "shard moving" : "shard", style: `background-color: ${colour(gid)}`, title }, shardName(shard));
  });
  fill("shards", ...tiles);
  const copying = new Map(status.nodes.flatMap((node) => node.moves).map((move) => [move.shard, move]));
  const lines = [...copying.values()].map((move) => `Shard ${shardName(move.shard)}: group ${move.from} → ${move.to}, ${size(move.bytes)} copied`);
  const waiting = status.shards.filter((shard) => shard.moving && !copying.has(shard.shard)).length;
  if (waiting) lines.push(`${plural(waiting, "shard")} waiting`);
  fill("moves", ...(lines.length ? lines : ["None under way."]).map((line) => element("li", {}, line)));
}

function describeLarge(node, { stage, seconds, writes, writes_done: done, bytes }) {
  // A node that has taken over another's commit does not know its size.
  const extent = writes ? `${whole(writes)} rows and index entries, ${size(bytes)}` : `${whole(done)} rows and index entries so far`;
  const share = writes && done ? ` ${Math.min(100, Math.floor((100 * done) / writes))}% of` : "";
  return `Node ${node}, for ${whole(seconds)} s: ${stage}${share} ${extent}`;
}

function drawLarge({ largeTransactions }) {
  const lines = Object.entries(largeTransactions).flatMap(([node, all]) => all.map((one) => describeLarge(node, one)));
  fill("large", ...(lines.length ? lines : ["None under way."]).map((line) => element("li", {}, line)));
}

function drawVerification({ verification }) {
  if (!verification) return fill("verification", element("li", {}, "None has run yet."));
  const { finished_at: finishedAt, differences, unchecked } = verification;
  const verdict = differences.length ? plural(differences.length, "difference") : "no differences";
  fill(
    "verification",
    element("li", {}, `${new Date(finishedAt / 1000).toLocaleString()}: ${verdict}.`),
    ...differences.map((line) => element("li", { className: "down" }, line)),
    ...unchecked.map((line) => element("li", {}, line)),
  );
}

function drawStatements(statements) {
  const opened = new Set([...document.querySelectorAll("#statements details[open]")].map((details) => details.id));
  const rows = statements.map(({ id, text, plan, calls, totalMs, rows, retries, crossGroupCalls }) => {
    const summary = element("summary", {}, element("code", {}, text));
    const details = element("details", { id, open: opened.has(id) }, summary, element("pre", {}, plan || "It has no plan."));
    const figures = [whole(calls), whole(totalMs), (totalMs / calls).toFixed(2), whole(rows), whole(retries), `${whole((100 * crossGroupCalls) / calls)}%`];
    return element("tr", {}, ...[details, ...figures].map((cell) => element("td", {}, cell)));
  });
  const titles = ["Statement", "Calls", "Total ms", "Mean ms", "Rows", "Retries", "Across groups"];
  const header = element("tr", {}, ...titles.map((title) => element("th", {}, title)));
  fill("statements", element("thead", {}, header), element("tbody", {}, ...rows));
}

function draw(status) {
  const gids = [...new Set(status.nodes.map((node) => node.gid))].sort((left, right) => left - right);
  const sites = [...new Set(status.nodes.map((node) => node.site))].sort();
  const up = status.nodes.filter((node) => node.state === "up").length;
  fill("summary", `${up} of ${plural(status.nodes.length, "node")} up · ${plural(sites.length, "site")} · configuration ${status.config}`);
  drawFigures(status);
  drawGroups(status, gids, sites);
  drawShards(status);
  drawLarge(status);
  drawVerification(status);
}

async function fetchJson(name) {
  // A page opened with a password in its address may not fetch relative to that address.
  const response = await fetch(`${location.origin}${location.pathname}${name}`, { signal: AbortSignal.timeout(10000) });
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

async function pollStatements() {
  try {
    drawStatements(await fetchJson("statements.json"));
  } catch (error) {
    fill("statements", element("caption", {}, `No fresh list from this node: ${error.message}`));
  }
  setTimeout(pollStatements, STATEMENTS_POLL_MS);
}

async function poll() {
  const problem = document.getElementById("problem");
  try {
    const status = { ...(await fetchJson("status.json")), at: performance.now() };
    draw(status);
    previous = status;
    problem.hidden = true;
  } catch (error) {
    problem.textContent = `No fresh status from this node: ${error.message}`;
    problem.hidden = false;
  }
  setTimeout(poll, POLL_MS);
}

poll();
pollStatements();
