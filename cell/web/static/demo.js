// The demo's panel.
import { attempt, call } from "./api.js";
import { byId, html, onChange, say, words } from "./dom.js";

const change = (wish) => attempt(() => call("PATCH", "/demo", wish));
const chip = (name, pressed, wish) =>
  html("button", { "aria-pressed": pressed, onclick: change(wish) }, words(name));

byId("next-part").onclick = change({ next_part: true });

export const showDemo = onChange((demo) => {
  byId("open-demo").hidden = !demo;
  byId("next-part").hidden = !demo?.keeps_part;
  if (!demo) return;
  const faults = Object.entries(demo.faults);
  const injected = faults.filter(([, on]) => on).map(([name]) => name);
  const facts = [injected.length && `Injected: ${injected.join(", ")}`, demo.plant && `Next part: ${demo.plant}`];
  say("demo-state", words(facts.filter(Boolean).join(" · ")));
  byId("automatic").checked = demo.automatic;
  byId("automatic").onclick = (event) => {
    event.preventDefault();
    change({ automatic: !demo.automatic })();
  };
  byId("plants").replaceChildren(...demo.plantable.map((plant) => chip(plant, plant === demo.plant, { plant })));
  byId("faults").replaceChildren(...faults.map(([name, on]) => chip(name, on, { faults: { [name]: !on } })));
  byId("clear-faults").disabled = !injected.length;
  byId("clear-faults").onclick = change({ faults: Object.fromEntries(injected.map((name) => [name, false])) });
});
