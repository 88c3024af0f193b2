// What the Limits page lists: changes, parts that would flip, known parts and versions.
import { html, svg, words } from "./dom.js";

const MOST_NAMED = 3;
const UNITS = { um: "µm", mm: "mm", cm2: "cm²", mrad: "mrad", percent: "%", us: "µs" };

export const moment = (time) => time.slice(0, 16).replace("T", " ");
export const note = (tone, ...content) => html("p", { class: tone === "muted" ? tone : `standing ${tone}` }, ...content);
const row = (...cells) => html("tr", {}, ...cells.map((cell) => (cell.tagName === "TD" ? cell : html("td", {}, ...[cell].flat()))));
const badge = (verdict) =>
  html("span", { class: `badge ${verdict}` }, svg("svg", { class: "shape" }, svg("use", { href: `#shape-${verdict}` })), verdict);

function changeText({ key, before, after }) {
  if (!key) return ["area", after];
  const name = key.replace(/^(paint_)?limits\./, "");
  const [, stem, suffix] = name.match(/^(.*)_([a-z2]+)$/) ?? [];
  const unit = Object.hasOwn(UNITS, suffix) ? ` ${UNITS[suffix]}` : "";
  const shown = (value) => (value === null ? "none" : `${typeof value === "object" ? JSON.stringify(value) : value}${unit}`);
  return [words(unit ? stem : name), `${shown(before)} → ${shown(after)}`];
}

/** One row for a change that several faces share. */
export function changeTable(changes, more = 0) {
  const groups = new Map();
  for (const change of changes) {
    const [, face, rest] = change.place.match(/^(?:face ([^,]+)(?:, )?)?(.*)$/);
    const key = JSON.stringify([rest, ...changeText(change)]);
    groups.set(key, [...(groups.get(key) ?? []), ...(face ? [face] : [])]);
  }
  const rows = [...groups].map(([key, faces]) => {
    const [rest, what, how] = JSON.parse(key);
    const on = faces.length > MOST_NAMED ? `${faces.length} faces` : faces.join(", ");
    return row(html("td", { class: "muted" }, [rest, on].filter(Boolean).join(" on ")), what, html("b", {}, how));
  });
  return html("table", { class: "changes" }, ...rows, more ? row("", `and ${more} more`, "") : "");
}

export function flipList(result) {
  const ways = result.ways.map(({ from, to, count }) =>
    note(to === "OK" ? "warning" : "muted", `${count} ${from} → ${to}${to === "OK" ? ": would now be released, so look at each" : ""}`),
  );
  const rows = result.flips.map((flip) => {
    const link = html("a", { class: "row-link part-id", href: `/parts/${flip.id}` }, flip.part_id);
    const lines = [
      flip.would_be,
      flip.was && `Was: ${flip.was}`,
      [moment(flip.started_at), flip.decided, flip.older_setup && "judged under an earlier setup"].filter(Boolean).join("; "),
    ];
    const way = html("td", { class: "whole" }, badge(flip.from), " → ", badge(flip.to));
    return row([link, ...lines.filter(Boolean).map((line) => html("small", {}, line))], way);
  });
  const older = `${result.older_setups} of the parts were judged under an earlier recipe, bundle or rules. Each is compared with its stored verdict.`;
  return [
    ...ways,
    ...result.left_out.map((text) => note("warning", `Not tried: ${text}`)),
    ...result.problems.map((text) => note("muted", text)),
    result.older_setups ? note("muted", older) : "",
    html("table", { class: "flips" }, ...rows),
  ];
}

/** Its node, and a function that gives the rows as the cell wants them. */
export function labelTable({ known_parts: parts, code, needs_confirming: confirming }, kinds) {
  const rows = parts.map(({ part_id: part, defect, size_mm: size }) => {
    const labels = [...new Set(["good", defect ?? "good", ...kinds])];
    const label = html("select", { "aria-label": `Label of ${part}` }, ...labels.map((each) => html("option", { value: each }, words(each))));
    const sizeField = html("input", { "aria-label": `Size of ${part} in mm`, inputmode: "decimal", value: size ?? "", autocomplete: "off" });
    const tick = html("input", { type: "checkbox", required: "", "aria-label": `Confirm ${part}`, autocomplete: "off" });
    label.value = defect ?? "good";
    label.disabled = !confirming;
    label.onchange = () => (sizeField.disabled = !confirming || label.value === "good");
    label.onchange();
    return {
      node: row(html("b", { class: "part-id" }, part), label, sizeField, confirming ? html("label", { class: "check" }, tick, "Confirmed") : ""),
      read: () => ({ part, label: label.value, size_mm: sizeField.value, confirmed: tick.checked ? code : "" }),
    };
  });
  const head = html("tr", {}, ...["Known part", "By these limits", "Size, mm", ""].map((text) => html("th", {}, text)));
  return { node: html("table", {}, head, ...rows.map(({ node }) => node)), read: () => rows.map(({ read }) => read()) };
}

export function versionTable({ versions, in_file: inFile, pending }, goBack) {
  if (!versions.length) return note("muted", "The recipe has not been changed at the station yet.");
  const rows = versions.map((version) => {
    const { number, written_at: writtenAt } = version;
    const tag = number === inFile ? "In the recipe" : number === pending ? "Only saved" : "";
    const used = writtenAt ? `Put to use by ${version.written_by}, ${moment(writtenAt)}` : "Never put to use";
    const back = html("button", { onclick: goBack(number), "aria-label": `Go back to version ${number}` }, "Go back to this");
    return row(
      html("td", { class: "whole" }, html("b", {}, `Version ${number}`), html("small", {}, moment(version.time)), tag ? html("span", { class: "tag" }, tag) : ""),
      [version.reason, ...(version.found ? [] : [`Saved by ${version.actor}`, used]).map((text) => html("small", {}, text))],
      html("td", { class: "what" }, version.changes.length || version.found ? changeTable(version.changes, version.more_changes) : "The limits in the recipe again"),
      html("td", { class: "number" }, number === (pending ?? inFile) ? "" : back),
    );
  });
  return html("table", {}, ...rows);
}
