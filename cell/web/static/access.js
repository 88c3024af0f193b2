// Nothing here changes until its own button is pressed, and each change is confirmed in words.
import { attempt, call, fields, Refusal, toast } from "./api.js";
import { all, byId } from "./dom.js";

/** Brings the users and the audit trail up to date. A user who has not changed keeps what is typed. */
async function refresh() {
  const answer = await fetch(location.href).catch(() => null);
  if (!answer?.ok || answer.redirected) return;
  const page = new DOMParser().parseFromString(await answer.text(), "text/html");
  const shown = new Map(all("[data-user]").map((row) => [`${row.dataset.user} ${row.dataset.revision}`, row]));
  const rows = [...page.querySelectorAll("[data-user]")];
  byId("users")?.replaceChildren(...rows.map((row) => shown.get(`${row.dataset.user} ${row.dataset.revision}`) ?? prepared(row)));
  byId("audit")?.replaceWith(page.getElementById("audit") ?? "");
}

/** `change` is given the form's fields, and resolves to what it has done. */
function onSubmit(form, change) {
  form?.addEventListener("submit", attempt(async () => {
    const sent = fields(form);
    const repeat = form.querySelector("[data-repeat]");
    if (repeat && repeat.value !== sent.password) {
      repeat.select();
      throw new Refusal("The two passwords differ");
    }
    let done;
    try {
      done = await change(sent);
    } catch (error) {
      if (error.status === 409) await refresh();
      throw error;
    }
    if (JSON.stringify(fields(form)) === JSON.stringify(sent)) form.reset();
    await refresh();
    toast(done);
  }));
}

function prepared(row) {
  const { user, revision } = row.dataset;
  const path = `/users/${encodeURIComponent(user)}`;
  const formFor = (change) => row.querySelector(`[data-change=${change}]`);
  const openers = row.querySelectorAll("[data-opens]");
  for (const opener of openers) {
    opener.onclick = () => {
      for (const each of openers) {
        const form = formFor(each.dataset.opens);
        form.hidden = each !== opener || !form.hidden;
        each.ariaPressed = !form.hidden;
      }
    };
  }
  onSubmit(formFor("role"), async ({ role }) => {
    await call("PATCH", path, { role, revision });
    return `${user} has the role ${role}`;
  });
  onSubmit(formFor("password"), async ({ password }) => {
    await call("PATCH", path, { password, revision });
    return `${user} has a new password, and is signed out`;
  });
  onSubmit(formFor("remove"), async () => {
    await call("DELETE", `${path}?revision=${revision}`);
    return `${user} is removed`;
  });
  return row;
}

all("[data-user]").forEach(prepared);
onSubmit(byId("own-password"), async (change) => {
  await call("PUT", "/session/password", change);
  return "Your password is changed";
});
onSubmit(byId("add-user"), async (user) => {
  await call("POST", "/users", user);
  return `${user.name.trim().toLowerCase()} is added, with the role ${user.role}`;
});
byId("sign-out").onclick = attempt(async () => {
  await call("DELETE", "/session");
  location.assign("/");
});
