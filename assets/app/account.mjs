// Who is signed in, and signing in again without leaving the page.

import { address, request, send, session } from "./api.mjs";
import { button, byId, h, redraw } from "./dom.mjs";
import { refresh } from "./study.mjs";

/** The name of whoever opened the token link. They have no password. */
const LINK_HOLDER = "Owner";

let wasPresenting = null;
let notice = null;

const signInAddress = () =>
  address("sign-in", { next: location.pathname.split("/").pop() + location.search });

async function signOut() {
  await send("api/sign-out");
  location.assign("sign-in");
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
