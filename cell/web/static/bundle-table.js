// Bundles side by side: a column for each, and a row for every figure that any of them has.
import { html } from "./dom.js";

const ROLES = { active: "Active", previous: "Previous", earlier: "Earlier", candidate: "Candidate" };

export const nameOf = ({ role, sha256 }) => `${ROLES[role]} ${sha256.slice(0, 12)}`;

export function standingOf({ unfit, unqualified }) {
  return { text: unfit ?? unqualified ?? "Qualified", tone: unfit ? "bad" : unqualified ? "warning" : "good" };
}

const capitalised = (text) => text[0].toUpperCase() + text.slice(1);
const keysOf = (objects) => [...new Set(objects.flatMap(Object.keys))];

export function bundleTable(bundles) {
  if (!bundles.length) return [html("caption", { class: "empty" }, "This recipe has no bundle yet")];
  const row = (name, cell) => html("tr", {}, html("th", { scope: "row" }, name), ...bundles.map((each) => html("td", {}, ...cell(each))));
  const head = bundles.map((each) => html("th", { scope: "col" }, nameOf(each), html("small", {}, each.title)));
  const rows = [row("Standing", (each) => [html("span", { class: `standing ${standingOf(each).tone}` }, standingOf(each).text)])];
  if (bundles.some((each) => each.warnings.length)) {
    rows.push(row("Warnings", (each) => each.warnings.map((text) => html("p", { class: "doubt" }, text))));
  }
  for (const heading of keysOf(bundles.map((each) => each.figures))) {
    const names = keysOf(bundles.map((each) => each.figures[heading]));
    // With the bundles' names again, since the table's head scrolls away.
    const titles = [heading, ...bundles.map(nameOf)].map((text) => html("th", {}, text));
    if (names.length) rows.push(html("tr", { class: "group" }, ...titles));
    rows.push(...names.map((name) => row(capitalised(name), (each) => [each.figures[heading][name] ?? "–"])));
  }
  return [html("thead", {}, html("tr", {}, html("th"), ...head)), html("tbody", {}, ...rows)];
}
