import { h } from "../dom.js";

/** `rows` are arrays of cells, whose first names the row. A wide table scrolls by itself. */
export function table(headings, rows, className) {
  const row = ([name, ...cells]) =>
    h(
      "tr",
      h("th", { scope: "row" }, name),
      cells.map((cell) => h("td", cell)),
    );
  const heading = (text) => h("th", { scope: "col" }, text);
  return h(
    "div.scrolls",
    h(
      "table",
      { class: className },
      headings && h("thead", h("tr", headings.map(heading))),
      h("tbody", rows.map(row)),
    ),
  );
}
