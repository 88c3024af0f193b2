// Accepting or rejecting the part, and overruling an earlier decision.
import { attempt, call, Refusal } from "./api.js";
import { all, byId, say } from "./dom.js";

const DONE = { accept: "Accepted", reject: "Rejected" };

export class Decision {
  #path;
  #drafts;
  #form = byId("decision");
  #reason = byId("reason");
  /** The ID of the review that the page shows. No other is overruled. */
  #seen = +this.#form.dataset.review || null;

  constructor(path, drafts) {
    [this.#path, this.#drafts] = [path, drafts];
    for (const button of all("[data-decision]")) button.onclick = attempt(() => this.#decide(button.dataset.decision));
    for (const button of all("[data-reason]")) button.onclick = () => (this.#reason.value = button.dataset.reason);
    this.#reason.onkeydown = ({ key }) => ["Enter", "Escape"].includes(key) && this.#reason.blur();
    byId("overrule").onclick = () => this.#offer(true);
  }

  #offer(open) {
    this.#form.hidden = this.#form.disabled = !open;
    byId("overrule").hidden = open;
    (open ? this.#form : byId("overrule")).scrollIntoView({ block: "nearest" });
  }

  /** One wrong key must neither release a part whose defect is confirmed, nor scrap a sound one. */
  #checkedReason(decision) {
    const reason = this.#reason.value.trim();
    if (!reason) {
      this.#reason.focus();
      throw new Refusal("Give a reason first");
    }
    const offered = all("[data-reason]").find(({ dataset }) => dataset.reason.toLowerCase() === reason.toLowerCase());
    const argues = offered?.dataset.argues ?? decision;
    if (argues !== decision) throw new Refusal(`That is a reason to ${argues}. To ${decision} the part, give another`);
    return reason;
  }

  async #decide(decision) {
    const reason = this.#checkedReason(decision);
    const main = document.querySelector("main");
    // What was drawn from now on would miss the save.
    main.inert = true;
    say("decision-state", "Storing the decision…");
    try {
      // If another reviewer was quicker, their labels must stay too.
      await this.#refuseIfOvertaken();
      await this.#drafts?.save(decision);
      await call("POST", `${this.#path}/review`, { decision, reason, overrules: this.#seen }).catch(async (error) => {
        if (error.status === 409) await this.#refuseIfOvertaken();
        throw error;
      });
    } catch (error) {
      main.inert = false;
      say("decision-state", "");
      throw error;
    }
    const following = new URL(this.#form.dataset.following, location);
    location[following.pathname === location.pathname ? "replace" : "assign"](following);
  }

  async #refuseIfOvertaken() {
    const { review } = await call("GET", this.#path);
    if (!review || review.id === this.#seen) return;
    this.#seen = review.id;
    say("standing", `${DONE[review.decision]} by ${review.reviewer}: ${review.reason}`);
    this.#reason.placeholder = this.#reason.ariaLabel = "Reason to overrule";
    byId("labelling").dataset.decided = review.decision;
    this.#offer(false);
    throw new Refusal(`Not stored: ${review.reviewer} has already ${DONE[review.decision].toLowerCase()} this part`);
  }
}
