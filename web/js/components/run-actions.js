// Each resolves to whether it was done.

import { send } from "../api.js";
import { h } from "../dom.js";
import { field } from "./controls.js";
import { openDialog } from "./dialog.js";

export function renameRun(run) {
  const input = Object.assign(document.createElement("input"), {
    name: "name",
    value: run.name,
    required: true,
    autocomplete: "off",
  });
  input.select();
  return openDialog({
    title: "Rename run",
    content: field("Name", input, "To continue this run later, a script must use the new name."),
    action: "Rename",
    submit: ({ name }) => send("PATCH", `runs/${run.id}`, { name: name.trim() }),
  });
}

export function deleteRun(run) {
  return openDialog({
    title: "Delete this run?",
    content: [
      h("p", h("strong", run.name), " and all its points and alerts will be deleted for good."),
      run.status === "running" && h("p", "Its trainer is still running, and will start it anew."),
    ],
    action: "Delete",
    danger: true,
    submit: () => send("DELETE", `runs/${run.id}`),
  });
}
