// What the large tile says. A verdict appears only while it belongs to the part on the table.
import { words } from "./dom.js";

const ADVICE = {
  OK: "The part has passed",
  NOK: "Reject the part",
  REVIEW: "Set the part aside for review",
  ERROR: "Not judged. Inspect the part again",
};
const INSPECTING = ["Starting", "Execute", "Holding", "Unholding", "Completing"];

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

export function signalOf(cell, counts) {
  if (!cell) {
    const advice = "This screen is not current. Go by the stack light";
    return { look: "lost", word: "No connection", text: "The daemon does not answer", advice };
  }
  const { fault, last, state, instruction, notice } = cell;
  if (fault) {
    const advice = [fault.remedy, notice].filter(Boolean).join(". ");
    return { look: "ERROR", word: "FAULT", text: fault.problem, advice };
  }
  if (cell.last_is_current && counts?.rejected_id === last.id) {
    const advice = `A reviewer has rejected it. The cell said ${last.verdict}`;
    return { look: "NOK", word: "NOK", part: last.part_id, text: ADVICE.NOK, advice };
  }
  if (cell.last_is_current && (state === "Idle" || last.verdict !== "ERROR")) {
    const why = last.defects.length && last.verdict !== "ERROR" ? describe(last.defects[0]) : last.reason;
    const next = cell.recovering ? instruction : null;
    const advice = notice ?? cell.hold ?? cell.barred ?? next ?? (last.verdict === "OK" ? instruction : why);
    return { look: last.verdict, word: last.verdict, part: last.part_id, text: ADVICE[last.verdict], scope: scopeOf(last), advice };
  }
  const part = cell.part?.part_id ?? cell.scanned;
  const plain = (look, word) => ({ look, word, part, text: instruction, advice: notice });
  if (state === "Stopped") return plain("halted", "Stopped");
  if (state === "Held") return plain("ready", "Next side");
  if (state === "Idle" && (cell.hold || cell.barred)) return plain("halted", "On hold");
  if (state === "Idle") return cell.recovering ? plain("halted", "Not parked") : plain("ready", "Ready");
  if (cell.recovering) return plain("busy", "Returning");
  if (cell.part && INSPECTING.includes(state)) return { ...plain("busy", "Inspecting"), text: "" };
  return plain("busy", "Please wait");
}
