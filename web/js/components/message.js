import { h } from "../dom.js";
import { capitalised } from "../format.js";
import { link } from "../router.js";

/** A whole page that says why there is nothing else on it. */
export function message(title, text) {
  return h(
    "div.card.empty",
    h("h1", title),
    h("p", `${capitalised(text)}.`),
    h("a.button", { href: link("runs") }, "See all runs"),
  );
}
