// Keys and names are users' text. They reach the page through text nodes only.

export const $ = (id) => document.getElementById(id);
export const count = (n) => Math.round(n).toLocaleString("en");

export function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

export const cell = (...children) => element("td", {}, ...children);
export const numberCell = (text) => element("td", { className: "number" }, text);
export const note = (text, columns) => element("tr", {}, element("td", { colSpan: columns, className: "quiet" }, text));

export function span(ms) {
  const [length, unit] = [[864e5, "d"], [36e5, "h"], [6e4, "min"], [1e3, "s"]].find(([length]) => ms >= length) ?? [1, "ms"];
  return `${Number((ms / length).toFixed(1))} ${unit}`;
}

export async function call(path, body) {
  const token = sessionStorage.getItem("token");
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    body: body && JSON.stringify(body),
    headers: token ? { Authorization: `Bearer ${token}` } : {},
    signal: AbortSignal.timeout(5000),
  });
  const answer = await response.json();
  if (!response.ok) throw Object.assign(new Error(answer.error), { status: response.status });
  return answer;
}
