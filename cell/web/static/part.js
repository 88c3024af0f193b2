import { attempt, call } from "./api.js";
import { all } from "./dom.js";
import { Viewer } from "./viewer.js";

for (const button of all("[data-resend]")) {
  button.onclick = attempt(async () => {
    await call("POST", `/messages/${button.dataset.resend}/resend`);
    location.reload();
  });
}

await new Viewer().load();
