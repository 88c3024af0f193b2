import { attempt, call, fields, toast } from "./api.js";
import { all, byId } from "./dom.js";

const thenReload = (action) =>
  attempt(async (event) => {
    await action(event);
    location.reload();
  });

const changingPassword = (method, path) =>
  attempt(async ({ target }) => {
    await call(method, path, fields(target));
    target.reset();
    toast("Password changed");
  });

byId("sign-out").onclick = attempt(async () => {
  await call("DELETE", "/session");
  location.assign("/");
});
byId("own-password")?.addEventListener("submit", changingPassword("PUT", "/session/password"));
byId("add-user")?.addEventListener("submit", thenReload(({ target }) => call("POST", "/users", fields(target))));

for (const row of all("[data-user]:has(select)")) {
  const path = `/users/${encodeURIComponent(row.dataset.user)}`;
  row.querySelector("select").onchange = thenReload(({ target }) => call("PATCH", path, { role: target.value }));
  row.querySelector("form").onsubmit = changingPassword("PATCH", path);
  row.querySelector("[data-remove]").onclick = thenReload(() => confirm(`Remove ${row.dataset.user}?`) && call("DELETE", path));
}
