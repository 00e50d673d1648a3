import { ApiError } from "../api.js";
import { element, h, render } from "../dom.js";
import { capitalised } from "../format.js";

/**
 * A modal form. `submit` gets its fields; if the server refuses, the form stays and says why.
 * Without `submit` it only shows its content. Resolves to whether it was submitted.
 */
export function openDialog({ title, content, action, danger = false, submit }) {
  const dialog = element("dialog", "card");
  dialog.setAttribute("aria-label", title);

  async function onsubmit(event) {
    event.preventDefault();
    const fields = Object.fromEntries(new FormData(event.target));
    draw({ busy: true });
    try {
      await submit(fields);
      dialog.close("done");
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      draw({ problem: error.message });
    }
  }

  function draw({ busy = false, problem = null } = {}) {
    const dismiss = { type: "button", onclick: () => dialog.close() };
    const confirm = { class: danger ? "danger" : "primary", disabled: busy };
    render(
      dialog,
      h(
        "form.stack",
        { onsubmit },
        h("h2", title),
        content,
        problem && h("p.problem", { role: "alert" }, capitalised(problem)),
        h(
          "div.row.end",
          h("button", dismiss, submit ? "Cancel" : "Close"),
          submit && h("button", confirm, action),
        ),
      ),
    );
  }

  draw();
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.addEventListener("close", () => {
      dialog.remove();
      resolve(dialog.returnValue === "done");
    });
  });
}
