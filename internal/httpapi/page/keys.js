// What only an administrator sees: keys, and what can be done to one.

import { $, call, cell, count, element, note, numberCell, span } from "./elements.js";

const LISTED = 10;
let shownKey = null, listedAt = -Infinity;

const keyButton = (key) => element("button", { className: "key", onclick: () => lookUp($("key").value = key) }, key);

export function showKeys(mostDenied) {
  for (const section of document.querySelectorAll(".admin")) section.hidden = !mostDenied;
  const rows = (mostDenied ?? []).slice(0, LISTED).map(({ rule, key, denied }) => element("tr", {}, cell(rule), cell(keyButton(key)), numberCell(count(denied))));
  $("denied").replaceChildren(...rows.length ? rows : [note("None.", 3)]);
  // A list asks every partition, so it is not renewed each second.
  if (mostDenied && performance.now() - listedAt > 30e3) listExceptions();
}

async function listExceptions() {
  listedAt = performance.now();
  try {
    const { exceptions, more } = await call("v1/exceptions", {});
    const rows = exceptions.slice(0, LISTED).map((e) => element("tr", {},
      cell(e.rule), cell(keyButton(e.key)), cell(e.limits?.join(", ") ?? "blocked"), numberCell(span(e.left_ms))));
    if (more || exceptions.length > LISTED) rows.push(note("There are more: limiterd exceptions lists them.", 4));
    $("exceptions").replaceChildren(...rows.length ? rows : [note("None.", 4)]);
  } catch (error) {
    $("exceptions").replaceChildren(note(error.message, 4));
  }
}

function rowsOf(usage) {
  const state = [
    usage.blocked_for_ms ? `blocked for ${span(usage.blocked_for_ms)}` : "",
    usage.overridden_for_ms ? `overridden for ${span(usage.overridden_for_ms)}` : "",
    usage.degraded ? `degraded: ${usage.cause}` : "",
  ].filter(Boolean).join(", ");
  const limits = usage.limits.map((l) => [
    cell(l.name ? `${l.name}: ${l.spelled}` : l.spelled), numberCell(`${count(l.used)} of ${count(l.limit)}`), numberCell(l.reset_after_ms ? span(l.reset_after_ms) : "now"),
  ]);
  return (limits.length ? limits : [[cell("no limit of its own"), cell(), cell()]]).map((cells, i) => element("tr", {},
    cell(i ? "" : usage.rule), ...cells, cell(i ? "" : element("span", { className: "denied" }, state)), cell(i ? "" : [usage.owner, usage.backup].filter(Boolean).join(", "))));
}

async function lookUp(key, outcome = "") {
  try {
    const { rules } = await call("v1/key", { key });
    const chosen = key === shownKey ? $("rule").value : rules[0]?.rule;
    shownKey = key;
    $("shown-key").textContent = key;
    $("usage").replaceChildren(...rules.flatMap(rowsOf));
    $("rule").replaceChildren(...rules.map(({ rule }) => element("option", { value: rule, selected: rule === chosen }, rule)));
    $("found").hidden = false;
  } catch (error) {
    outcome = error.message;
    $("found").hidden = true;
  }
  $("outcome").textContent = outcome;
}

// Each action gives the call to make, its body, and what to say afterwards.
const actions = {
  reset: () => ["reset", {}, "Reset."],
  block: (for_ms) => ["block", { for_ms }, "Blocked."],
  unblock: () => ["block", { for_ms: 0 }, "No longer blocked."],
  override: (for_ms) => ["override", { for_ms, limits: $("limits").value.split(/;|,\s+(?=\d)/).map((l) => l.trim()).filter(Boolean) }, "Overridden."],
  restore: () => ["override", { for_ms: 0 }, "No longer overridden."],
};

async function act(name) {
  const [path, body, done] = actions[name](Number($("lasts").value));
  try {
    await call(`v1/${path}`, { rule: $("rule").value, key: shownKey, ...body });
    await Promise.all([lookUp(shownKey, done), listExceptions()]);
  } catch (error) {
    $("outcome").textContent = error.message;
  }
}

for (const name of Object.keys(actions)) $(name).onclick = () => act(name);
$("look-up").onsubmit = (event) => {
  event.preventDefault();
  lookUp($("key").value);
};
