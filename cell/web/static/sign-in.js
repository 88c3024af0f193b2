import { attempt, call, fields } from "./api.js";
import { byId } from "./dom.js";

async function signIn(proof) {
  await call("POST", "/session", proof);
  const next = new URL(new URLSearchParams(location.search).get("next") ?? "/", location.origin);
  location.replace(next.origin === location.origin ? next.href : "/");
}

byId("sign-in").onsubmit = attempt(({ target }) => signIn(fields(target)));

// After the #, the demo's ticket reaches no log or proxy.
const redeem = attempt(() => location.hash && signIn({ ticket: location.hash.slice(1) }));
addEventListener("hashchange", redeem);
redeem();
