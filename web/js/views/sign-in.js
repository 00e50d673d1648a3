import { ApiError, send } from "../api.js";
import { field } from "../components/controls.js";
import { element, h, render } from "../dom.js";
import { capitalised } from "../format.js";

/** The server answers a good token with a cookie; the page keeps nothing. */
export function signInForm(onSignedIn) {
  const card = element("div", "card sign-in");

  async function onsubmit(event) {
    event.preventDefault();
    try {
      await send("POST", "session", { token: event.target.token.value.trim() });
      onSignedIn();
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      draw(error.message);
    }
  }

  function draw(problem) {
    const input = { type: "password", name: "token", required: true, autocomplete: "off" };
    const hint = "The server prints one when it first starts, unless RLVITALS_TOKEN is set.";
    render(
      card,
      h(
        "form.stack",
        { onsubmit },
        h("h1", "Sign in"),
        field("Token", h("input", input), hint),
        problem && h("p.problem", { role: "alert" }, capitalised(problem)),
        h("button.primary", "Sign in"),
      ),
    );
  }

  draw(null);
  return card;
}
