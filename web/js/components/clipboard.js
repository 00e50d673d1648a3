import { element, h } from "../dom.js";
import { openDialog } from "./dialog.js";
import { iconButton } from "./icon.js";
import { toast } from "./toast.js";

/** Browsers offer no clipboard over plain HTTP from another machine: then the text is shown. */
export async function copy(text, what) {
  try {
    await navigator.clipboard.writeText(text);
    toast(`Copied ${what}`);
  } catch {
    const area = Object.assign(element("textarea", ""), { value: text, readOnly: true, rows: 14 });
    area.ariaLabel = what;
    openDialog({ title: `Copy ${what}`, content: area });
    area.select();
  }
}

export function codeBlock(text, what) {
  return h(
    "div.code",
    h("pre", { tabindex: 0 }, text),
    iconButton("copy", `Copy ${what}`, () => copy(text, what)),
  );
}
