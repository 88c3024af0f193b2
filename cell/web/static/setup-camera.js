// The loan of the camera. It lasts only while this page keeps asking, so the lights never outlive the page.
import { Refusal, call, request } from "./api.js";

const PAUSE_MS = 100;
const PATIENCE_MS = 3000;
const pause = () => new Promise((resolve) => setTimeout(resolve, PAUSE_MS));

export class Camera {
  #token = null;
  #search = null;

  /** `look()` gives what is wanted now. `onEnd` is told why the picture ended. */
  constructor({ recipe, look, onPicture, onEnd }) {
    Object.assign(this, { recipe, look, onPicture, onEnd });
    addEventListener("pagehide", () => this.turnOff("The page was left"));
    document.addEventListener("visibilitychange", () => document.hidden && this.turnOff("The page was hidden"));
  }

  get isOn() {
    return this.#token !== null;
  }

  async turnOn() {
    if (this.isOn) return;
    this.#token = (await call("POST", "/setup/camera", { recipe: this.recipe, ...this.look() })).token;
    if (document.hidden) this.turnOff("The page was hidden");
    else this.#follow(this.#token);
  }

  turnOff(why = "") {
    if (!this.isOn) return;
    // If this is lost, the daemon puts the lights out by itself.
    request("DELETE", `/setup/camera/${this.#token}`, undefined, { keepalive: true }).catch(() => {});
    this.#end(why);
  }

  /** Resolves to what was found for each light. */
  async findExposures() {
    await this.turnOn();
    const token = this.#token;
    if (token) await request("POST", `/setup/camera/${token}/search`);
    if (!token || token !== this.#token) throw new Refusal("The search was cut short");
    return new Promise((resolve, reject) => (this.#search = { resolve, reject }));
  }

  async #follow(token) {
    let seen = 0;
    while (token === this.#token) {
      // An answer to a request from before the search would carry the last search's result.
      const search = this.#search;
      let state;
      try {
        const options = { signal: AbortSignal.timeout(PATIENCE_MS) };
        state = await (await request("PUT", `/setup/camera/${token}`, { ...this.look(), seen }, options)).json();
      } catch (error) {
        const known = { 401: "Your session has ended", undefined: "The cell does not answer" };
        state = { ended_because: known[error.status] ?? error.message };
      }
      if (token !== this.#token) return;
      if (state.ended_because) return this.#end(state.ended_because);
      if (search && state.found) {
        this.#search = null;
        search.resolve(state.found);
      }
      if (state.picture) {
        seen = state.picture.number;
        await this.onPicture(state.picture);
      }
      await pause();
    }
  }

  #end(why) {
    this.#search?.reject(new Refusal(`The search was cut short. ${why}`));
    this.#token = this.#search = null;
    this.onEnd(why);
  }
}
