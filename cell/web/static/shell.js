// The header of every page.
import { request, showRefusal, toast } from "./api.js";
import { all, byId, say } from "./dom.js";
import { follow, stopByLink } from "./link.js";

const UNCONFIRMED_MS = 1500;
const USER_CHECK_MS = 5000;

// No `attempt`: Stop takes every press, however slow the reply to the one before.
byId("stop").onclick = () => {
  stopByLink();
  // With a cut cable the request neither fails nor ends for minutes.
  const warn = () => toast("The stop is not confirmed. Use the buttons on the cell");
  const warning = setTimeout(warn, UNCONFIRMED_MS);
  request("POST", "/commands/stop")
    .catch((error) => (error.status ? showRefusal(error) : warn()))
    .finally(() => clearTimeout(warning));
};

// After Back, a page shows what is stored now. A browser would bring back the old page whole,
// or fill the new one's fields with what was once typed into them.
addEventListener("pageshow", ({ persisted }) => persisted && location.reload());
function forbidRefilling() {
  for (const field of all(":is(input, select, textarea):not([autocomplete])")) field.autocomplete = "off";
}
forbidRefilling();
addEventListener("load", forbidRefilling);
addEventListener("pagehide", forbidRefilling);

for (const form of all("form[data-submit-on-change]")) {
  form.onchange = () => {
    form.submit();
    // Until the next page is there, or if the person stays for unsaved work, it is this page's choice.
    form.reset();
  };
}

function showUser(user) {
  byId("user").hidden = !user;
  byId("to-sign-in").hidden = Boolean(user);
  say("user-name", user?.name);
  for (const link of all("nav a")) link.hidden = link.dataset.hiddenFrom.split(" ").includes(user?.role);
}

async function checkUser() {
  try {
    showUser(await (await request("GET", "/session")).json());
  } catch (error) {
    if (error.status === 401) showUser(null);
  }
}

// A session ends without a word: with time, with the daemon, or in another tab.
setInterval(() => byId("user").hidden || checkUser(), USER_CHECK_MS);
addEventListener("signedin", checkUser);

follow((live) => {
  const cell = live?.cell;
  const isLocked = document.body.classList.contains("is-locked");
  if (isLocked) showUser(null);
  document.body.classList.toggle("is-lost", !live);
  say("state", cell?.state ?? (isLocked ? "Signed out" : "No connection"));
  byId("state").classList.toggle("alarm", !live || cell.fault !== null);
  // The cell's clock and zone, not the browser's.
  say("date", cell?.time.slice(0, 10));
  say("time", cell?.time.slice(11, 19));
  if (!live) return;
  say("provenance", cell.provenance === "real" ? "" : cell.provenance);
  say("waiting", live.counts?.awaiting_review || "");
});
