// The demo's panel.
import { attempt, call } from "./api.js";
import { byId, html, onChange, words } from "./dom.js";

const change = (wish) => attempt(() => call("PATCH", "/demo", wish));
const chip = (name, pressed, wish) =>
  html("button", { "aria-pressed": pressed, onclick: change(wish) }, words(name));

byId("open-demo").onclick = () => byId("demo").show();

export const showDemo = onChange((demo) => {
  byId("open-demo").hidden = !demo;
  if (!demo) return;
  const faults = Object.entries(demo.faults);
  byId("automatic").checked = demo.automatic;
  byId("automatic").onclick = (event) => {
    event.preventDefault();
    change({ automatic: !demo.automatic })();
  };
  byId("plants").replaceChildren(...demo.plantable.map((plant) => chip(plant, plant === demo.plant, { plant })));
  byId("faults").replaceChildren(...faults.map(([name, on]) => chip(name, on, { faults: { [name]: !on } })));
  const cleared = faults.filter(([, on]) => on).map(([name]) => [name, false]);
  byId("clear-faults").disabled = !cleared.length;
  byId("clear-faults").onclick = change({ faults: Object.fromEntries(cleared) });
});
