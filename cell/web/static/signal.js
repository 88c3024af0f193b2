// The large tile. The daemon words it, and the page adds what only the page knows.
import { words } from "./dom.js";

export function describe(defect) {
  if (defect.model === "paint") return `${words(defect.kind)}, whole ${defect.zone ? "zone" : "face"}`;
  const height = defect.height_um ?? (defect.depth_um === null ? null : -defect.depth_um);
  const relief = height === null ? "" : `, ${Math.abs(height).toFixed(0)} µm ${height < 0 ? "deep" : "high"}`;
  const rule = defect.rule ?? "";
  const crowding = rule.endsWith("_count") ? ", one of too many" : rule.endsWith("_spacing_mm") ? ", too near another" : "";
  return `${words(defect.kind)} ${defect.size.toFixed(1)} ${defect.unit}${relief}${crowding}`;
}

// Rounded down, so that 100% means all. An ERROR vouches for no share.
export function scopeOf({ verdict, inspected_share: share }) {
  if (verdict === "ERROR") return "";
  const percent = share === null ? "An unknown share" : `${Math.floor(Math.round(share * 10000) / 10) / 10}%`;
  return `${percent} of the visible surface inspected`;
}

export function signalOf(cell) {
  if (!cell) {
    const advice = "This screen is not current. Go by the stack light";
    return { look: "lost", word: "No connection", text: "The cell does not answer", advice };
  }
  const { tile, last } = cell;
  if (tile.word !== last?.verdict || last.verdict === "ERROR") return tile;
  return { ...tile, scope: scopeOf(last), advice: tile.advice || (last.defects.length ? describe(last.defects[0]) : "") };
}
