// Who is signed in, and signing in again without leaving the page.

import { address, request, send, session } from "./api.mjs";
import { button, byId, fill, h, redraw } from "./dom.mjs";
import { showDialog } from "./prototypes/dialog.mjs";
import { refresh } from "./study.mjs";

/** The name of whoever opened the token link. They have no password. */
const LINK_HOLDER = "Owner";
const SECRET = { type: "password", autocomplete: "new-password", required: true };

let wasPresenting = null;
let notice = null;

const signInAddress = () =>
  address("sign-in", { next: location.pathname.split("/").pop() + location.search });

async function signOut() {
  await send("api/sign-out");
  location.assign("sign-in");
}

function changePassword(name) {
  const field = (title, properties) =>
    h("label.field", {}, h("span", {}, title), h("input.form-control", { ...SECRET, ...properties }));
  const problem = h("p.error", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    const body = new URLSearchParams(new FormData(form));
    try {
      if (body.get("new") !== form.querySelector("input:not([name])").value)
        throw new Error("The two new passwords differ.");
      await request("sign-in", {}, { method: "POST", body });
      fill(form, h("p", { role: "status" }, "It is changed, and your other browsers are signed out."));
    } catch (error) {
      problem.textContent = error.message;
    }
  }
  const form = h(
    "form",
    { onsubmit },
    h("input", { name: "name", value: name, autocomplete: "username", hidden: true }),
    field("Present password", { name: "password", autocomplete: "current-password", autofocus: true }),
    field("New password", { name: "new" }),
    field("The new one again"),
    problem,
    h("button.button.primary", {}, "Change it"),
  );
  showDialog("password", "Change your password", form);
}

export function drawAccount({ me, accounts, presenting }) {
  // The page holds names from before the server was started again to present.
  if (presenting !== (wasPresenting ??= presenting)) location.reload();
  if (!presenting) session.name ??= me.name;
  byId("presenting").hidden = !presenting;
  byId("account").hidden = !accounts;
  redraw(byId("account"), [me.name, me.role, presenting], () => [
    !presenting && h("b", { title: me.name }, me.name),
    !presenting && me.name !== LINK_HOLDER && h("span.quiet", {}, me.role),
    !presenting && me.name !== LINK_HOLDER && button("Password", () => changePassword(me.name), "link"),
    button("Sign out", signOut, "link"),
  ]);
}

function passwordForm(name) {
  const password = h("input.form-control", { type: "password", autocomplete: "current-password" });
  password.required = true;
  const problem = h("span", { role: "alert" });
  async function onsubmit(event) {
    event.preventDefault();
    const body = new URLSearchParams({ name, password: password.value });
    password.value = problem.textContent = "";
    const explain = (error) => (problem.textContent = error.message);
    await request("sign-in", {}, { method: "POST", body }).catch(explain);
    await refresh();
  }
  return h(
    "form",
    { onsubmit },
    h("input", { value: name, autocomplete: "username", hidden: true }),
    h("label", {}, `Password for ${name}`, password),
    h("button.button.primary", {}, "Sign in"),
    problem,
  );
}

/** The notice for a session that has ended, or null. The page stays, and so does what was typed. */
export function signInAgain({ me, accounts, presenting }) {
  if (!(session.ended && accounts)) return (notice = null);
  const named = !presenting && me.name !== LINK_HOLDER;
  return (notice ??= h(
    "div.notice.signed-out",
    {},
    h("span", {}, "You are signed out.", named && " What you typed is kept, and is saved once you sign in."),
    named && passwordForm(me.name),
    button(named ? "Not you?" : "Sign in", () => location.assign(signInAddress())),
  ));
}
