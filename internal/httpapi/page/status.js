import { $, call, cell, count, element, numberCell } from "./elements.js";
import { showKeys } from "./keys.js";

const POINTS = 60;
const series = new Map(); // rates by rule, oldest first
let previous = null;

function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function showState(text, good, problem) {
  Object.assign($("state"), { textContent: text, className: good ? "badge good" : "badge" });
  Object.assign($("problem"), { textContent: problem, hidden: !problem });
}

function askForToken(reason) {
  $("sign-in").hidden = !reason;
  $("token-reason").textContent = reason;
}

const byName = (a, b) => a.name.localeCompare(b.name, undefined, { numeric: true });

function showMembers({ nodes, problems, warnings }) {
  const here = nodes[0].status;
  const lost = nodes.some((n) => n.status.lost > 0 || n.status.lost_local);
  const state = here.waiting ? "waiting" : lost ? "counts lost" : problems ? "memory short" : here.settled ? "settled" : "settling";
  showState(state, state === "settled", [...problems ?? [], ...warnings ?? []].join("\n"));
  $("summary").textContent = `epoch ${here.epoch}, as seen from ${here.name}`;

  const partitions = [...here.members, ...(here.absent ?? [])].reduce((sum, m) => sum + m.owns, 0) || 1;
  const row = (member, absent) => {
    const status = nodes.find((n) => n.status.name === member.name)?.status;
    return element("tr", {},
      cell(member.name, absent ? element("span", { className: "denied" }, " (out of reach)") : ""), cell(member.addr), cell(member.zone), cell(member.version),
      cell(element("progress", { max: partitions, value: member.owns }), `${count(100 * member.owns / partitions)}%`),
      numberCell(status ? count(status.keys) : "?"), numberCell(status ? size(status.memory_bytes) : "?"));
  };
  $("members").replaceChildren(...here.members.filter((m) => m.holder).toSorted(byName).map((m) => row(m, false)), ...(here.absent ?? []).map((m) => row(m, true)));
  showCallers(here.members.filter((m) => !m.holder), new Set(nodes.map((n) => n.status.name)));
}

function showCallers(callers, answered) {
  const zones = [...Map.groupBy(callers.filter((m) => m.zone), (m) => m.zone)].map(([zone, members]) => `${members.length} in ${zone}`);
  $("caller-count").closest("details").hidden = !callers.length;
  $("caller-count").textContent = [`Callers: ${count(callers.length)}`, ...zones].join(" · ");
  $("callers").replaceChildren(...callers.toSorted(byName).map((m) => element("tr", {},
    cell(m.name, answered.has(m.name) ? "" : element("span", { className: "denied" }, " (no answer)")), cell(m.addr), cell(m.zone), cell(m.version))));
}

function showMemory(uses) {
  $("memory").closest("section").hidden = !uses.length;
  $("memory").replaceChildren(...uses.slice(0, 10).map(({ rule, bytes, full }) => element("tr", {},
    cell(rule || "(other rules)", full ? element("span", { className: "denied" }, " (takes no new keys)") : ""), numberCell(size(bytes)))));
}

// Each node is compared with itself, so one that leaves or restarts makes no spike.
function recordRates(nodes, at) {
  const totals = new Map(nodes.map((n) => [n.status.name, new Map(n.stats.rules.map((r) => [r.rule, r]))]));
  const rates = new Map();
  for (const [name, rules] of totals) {
    for (const [rule, now] of rules) {
      const before = previous?.totals.get(name)?.get(rule) ?? now;
      const rate = (field) => 1000 * Math.max(0, now[field] - before[field]) / (at - (previous?.at ?? 0));
      const sum = rates.get(rule) ?? { allowed: 0, denied: 0, would_deny: 0 };
      for (const field of Object.keys(sum)) sum[field] += rate(field);
      if (rule || now.allowed + now.denied > 0) rates.set(rule, sum);
    }
  }
  for (const rule of series.keys()) if (!rates.has(rule)) series.delete(rule);
  for (const [rule, rate] of rates) series.set(rule, [...(series.get(rule) ?? []), rate].slice(-POINTS));
  previous = { totals, at };
}

function svg(tag, attributes, ...children) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}

function chart(rule, points, declared) {
  const peak = Math.max(...points.map((p) => p.allowed + p.denied + p.would_deny));
  const height = (rate) => 100 * rate / (peak || 1);
  const bars = points.flatMap((p, i) => {
    const x = POINTS - points.length + i, allowed = height(p.allowed), denied = height(p.denied + p.would_deny);
    return [
      svg("rect", { class: "allowed", x, y: 100 - allowed, width: 0.8, height: allowed }),
      svg("rect", { class: "denied", x, y: 100 - allowed - denied, width: 0.8, height: denied }),
    ];
  });
  const last = points.at(-1);
  return element("div", {},
    element("h3", {}, rule || "(undeclared rules)"),
    element("div", { className: "quiet" }, declared.find((r) => r.name === rule)?.summary ?? "limits come with each request"),
    element("div", { className: "legend" },
      element("span", { className: "allowed" }, `${count(last.allowed)} admitted`),
      element("span", { className: "denied" }, last.would_deny ? `${count(last.would_deny)} would be denied` : `${count(last.denied)} denied`),
      element("span", { className: "quiet" }, `peak ${count(peak)}`)),
    svg("svg", { viewBox: `0 0 ${POINTS} 100`, preserveAspectRatio: "none", "aria-hidden": true }, ...bars));
}

async function refresh() {
  try {
    const overview = await call("v1/stats");
    showMembers(overview);
    showMemory(overview.memory_by_rule ?? []);
    recordRates(overview.nodes, performance.now());
    $("rules").replaceChildren(...[...series].map(([rule, points]) => chart(rule, points, overview.nodes[0].rules.declared ?? [])));
    showKeys(overview.most_denied);
    askForToken(overview.most_denied ? "" : "Keys are shown only with the admin token.");
    document.querySelector("main").hidden = false;
  } catch (error) {
    const refused = error.status === 401;
    showState(refused ? "locked" : "no answer", false, refused && !sessionStorage.getItem("token") ? "" : error.message);
    askForToken(refused ? "This node needs an API token." : "");
  }
  setTimeout(refresh, 1000);
}

$("sign-in").onsubmit = (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", $("token").value.replace(/[^ -~]/g, "").trim());
  $("token").value = "";
};
refresh();
