// The tenants of one root table, or the timeline of one tenant. The address holds the whole state, so each view has a link.
// Keys and values come from users, so everything enters the page as text.
"use strict";

const CHANGES_PER_PAGE = 100;
const asked = Object.fromEntries(new URLSearchParams(location.search));

async function load(parameters) {
  // A page opened with a password in its address may not fetch relative to that address.
  const response = await fetch(`${location.origin}${location.pathname}.json?${new URLSearchParams(parameters)}`);
  if (!response.ok) throw new Error(await response.text());
  return response.json();
}

const link = (parameters, text) => element("a", { href: `?${new URLSearchParams(parameters)}` }, text);
const cell = (tag, text, index) => element(tag, { className: index > 0 && index < 5 ? "number" : "" }, text);

function tenantList(id, title, tenants, place, whenEmpty) {
  const heading = element("h2", {}, title);
  if (!tenants) return element("section", { id }, heading, element("small", {}, whenEmpty));
  const rows = tenants.map((tenant) => {
    const name = link({ ...place, key: JSON.stringify(tenant.key_values) }, tenant.group_key || "(empty)");
    const figures = [whole(tenant.rows), size(tenant.bytes), whole(tenant.recent_reads), whole(tenant.recent_writes)];
    return element("tr", {}, ...[name, ...figures, tenant.leading_site ?? "–"].map((text, index) => cell("td", text, index)));
  });
  const labels = ["Key", "Rows", "Size", "Reads", "Writes", "Led from"].map((text, index) => cell("th", text, index));
  const table = element("table", { className: "list" }, element("thead", {}, element("tr", {}, ...labels)), element("tbody", {}, ...rows));
  return element("section", { id }, heading, element("div", { className: "card scroll" }, table));
}

async function drawTenants(place) {
  const { count, largest, busiest, found } = await load({ ...place, search: asked.search ?? "" });
  fill(
    "view",
    asked.search ? tenantList("found", `Keys that contain “${asked.search}”`, found, place, "There are none.") : "",
    element(
      "div",
      { className: "pair" },
      tenantList("largest", "Largest", largest, place, "There are no tenants yet."),
      tenantList("busiest", "Busiest", busiest, place, "None has been used lately."),
    ),
    element("p", {}, element("small", {}, "Reads and writes are those of about the last two minutes.")),
  );
  return `${plural(count, "tenant")} of ${place.root}`;
}

function changeBlock({ operation, table, key, old, new: next, changed }) {
  const value = (tag, text) => element(tag, {}, text === null ? element("i", {}, "null") : text);
  const columns = operation === "UPDATE" ? (changed ?? []) : Object.keys(old ?? next ?? {}).filter((name) => !(name in (key ?? {})));
  const rows = columns.map((name) => {
    const versions = [old && value("del", old[name]), old && next && " → ", next && value("ins", next[name])];
    return element("tr", {}, element("th", {}, name), element("td", {}, ...versions.filter(Boolean)));
  });
  const which = Object.entries(key ?? {}).map(([name, text]) => `${name} = ${text}`);
  const title = [element("b", { className: operation }, operation), " ", element("b", {}, table), ` ${which.join(", ")}`];
  return element("div", { className: "change" }, ...title, element("table", {}, ...rows));
}

function timeline(changes) {
  const commits = [];
  for (const change of changes) {
    if (commits.at(-1)?.[0].position === change.position) commits.at(-1).push(change);
    else commits.push([change]);
  }
  const items = commits.map((together) => {
    const { time, role, position, transaction } = together[0];
    const about = `${new Date(time).toLocaleString()} · ${role ?? "a dropped role"} · position ${position} · transaction ${transaction}`;
    return element("li", {}, element("small", {}, about), element("div", { className: "card" }, ...together.map(changeBlock)));
  });
  return element("ol", { id: "timeline" }, ...items);
}

async function drawTenant(place) {
  const [own, skip] = [{ ...place, key: asked.key }, Number(asked.skip) || 0];
  const { tenant, changes } = await load({ ...own, skip });
  const fact = (label, text) => element("div", { className: "card" }, element("small", {}, label), element("strong", {}, text));
  const facts = tenant && [
    fact("Rows", whole(tenant.rows)),
    fact("Size", size(tenant.bytes)),
    fact("Recent reads", whole(tenant.recent_reads)),
    fact("Recent writes", whole(tenant.recent_writes)),
    fact("Led from", tenant.leading_site ?? "–"),
  ];
  const name = `${place.root} (${JSON.parse(asked.key).join(", ")})`;
  fill(
    "view",
    element("h2", {}, name),
    facts ? element("div", { id: "facts" }, ...facts) : element("small", {}, "It has no rows now."),
    element("h2", {}, "Changes, newest first"),
    changes ? timeline(changes.slice(0, CHANGES_PER_PAGE)) : element("small", {}, "None is kept."),
    element(
      "nav",
      {},
      skip > 0 ? link({ ...own, skip: Math.max(0, skip - CHANGES_PER_PAGE) }, "Newer") : "",
      changes?.length > CHANGES_PER_PAGE ? link({ ...own, skip: skip + CHANGES_PER_PAGE }, "Older") : "",
      link(place, "All tenants"),
    ),
  );
  return "One tenant";
}

async function draw() {
  const form = document.getElementById("choice");
  const database = asked.database || "henge";
  const { role, databases, roots } = await load({ database });
  const place = { database, root: asked.root || roots[0] };
  for (const [name, choices] of [["database", databases], ["root", roots]]) {
    form.elements[name].replaceChildren(...choices.map((choice) => new Option(choice, choice, false, choice === place[name])));
  }
  form.elements.search.value = asked.search ?? "";
  form.elements.database.onchange = ({ target }) => (location.search = new URLSearchParams({ database: target.value }));
  form.elements.root.onchange = () => form.requestSubmit();

  if (!place.root) {
    fill("view", element("p", {}, "This role may read no table here that has others in its entity groups."));
    return fill("summary", `Seen as ${role}`);
  }
  fill("summary", `${await (asked.key ? drawTenant(place) : drawTenants(place))} · seen as ${role}`);
}

draw().catch((error) => {
  fill("summary");
  fill("problem", error.message);
  document.getElementById("problem").hidden = false;
});
