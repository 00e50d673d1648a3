import { ApiError, get, getAll, send } from "../../api.js";
import { codeBlock } from "../../components/clipboard.js";
import { field } from "../../components/controls.js";
import { openDialog } from "../../components/dialog.js";
import { icon, iconButton } from "../../components/icon.js";
import { section } from "../../components/section.js";
import { timeAgo } from "../../components/status.js";
import { table } from "../../components/table.js";
import { toast } from "../../components/toast.js";
import { h } from "../../dom.js";
import { capitalised, dateTime, plural } from "../../format.js";
import { link } from "../../router.js";

const FORMATS = {
  generic: "Generic JSON",
  slack: "Slack",
  discord: "Discord",
  teams: "Teams",
  ntfy: "ntfy",
};
const SEVERITIES = { warning: "Warning or worse", critical: "Critical only" };
const LEVELS = { delivered: "ok", pending: "warning", failed: "critical", skipped: "info" };
const LOG_LENGTH = 50;

const stateBadge = ({ state }) =>
  h("span.badge", { class: LEVELS[state] }, icon(LEVELS[state]), capitalised(state));

function choice(name, options) {
  return h(
    "select",
    { name },
    Object.entries(options).map(([value, text]) => h("option", { value }, text)),
  );
}

function logTable(deliveries) {
  const row = (delivery) => {
    const { run_id: run, alert_ids: alerts, status, error, next_attempt: next } = delivery;
    const result = [error ?? (status && `HTTP ${status}`), next && `next try ${dateTime(next)}`];
    return [
      dateTime(delivery.created),
      run === null
        ? delivery.type
        : h("a", { href: link(`runs/${run}`, { alert: alerts[0] }) }, delivery.type),
      stateBadge(delivery),
      delivery.attempts,
      result.filter(Boolean).join(" · "),
    ];
  };
  if (!deliveries.length) return h("p.muted", "Nothing has been sent yet.");
  return table(["Time", "Message", "State", "Attempts", "Result"], deliveries.map(row), "log");
}

export class Webhooks {
  #webhooks = [];

  #problem = null;
  /** The deliveries of each webhook whose log is open. */
  #logs = new Map();
  #testing = new Set();

  constructor(app, redraw) {
    Object.assign(this, { app, redraw });
  }

  async refresh() {
    this.#webhooks = await getAll("webhooks");
    const refreshLog = async ({ id }) => {
      const { items } = await get(`webhooks/${id}/deliveries`, { limit: LOG_LENGTH });
      if (this.#logs.has(id)) this.#logs.set(id, items);
    };
    await Promise.all(this.#webhooks.filter(({ id }) => this.#logs.has(id)).map(refreshLog));
  }

  section(isAdmin) {
    const heading = { title: "Webhooks", hint: "Where warnings and critical alerts are sent." };
    if (!isAdmin)
      return section(
        heading,
        h("p.card.muted", "To see or change them, sign in with an admin token."),
      );
    return section(
      heading,
      h(
        "div.card.flush.entries",
        this.#webhooks.map((webhook) => this.#entry(webhook)),
        this.#form(),
      ),
    );
  }

  #form() {
    const url = {
      name: "url",
      type: "url",
      required: true,
      placeholder: "https://…",
      autocomplete: "off",
    };
    return h(
      "form.webhook.webhook-form",
      { onsubmit: (event) => this.#add(event) },
      field("URL", h("input", url)),
      field("Format", choice("format", FORMATS)),
      field("Send", choice("severity", SEVERITIES)),
      field("Project", h("input", { name: "project", placeholder: "All" })),
      h("button.primary", "Add webhook"),
      this.#problem && h("p.problem", { role: "alert" }, this.#problem),
    );
  }

  async #add(event) {
    event.preventDefault();
    const form = event.target;
    const fields = Object.fromEntries(new FormData(form));
    try {
      const { secret } = await send("POST", "webhooks", {
        ...fields,
        project: fields.project.trim() || null,
      });
      form.reset();
      this.#problem = null;
      const explanation = h(
        "p",
        "Your receiver can verify messages with this key. It is shown only now.",
      );
      if (secret)
        openDialog({ title: "Signing key", content: [explanation, codeBlock(secret, "the key")] });
    } catch (error) {
      if (!(error instanceof ApiError)) throw error;
      this.#problem = error.message;
    }
    this.redraw();
    this.app.refresh();
  }

  async #test({ id }) {
    if (this.#testing.has(id)) return;
    this.#testing.add(id);
    this.redraw();
    await this.app.act(async () => {
      try {
        const { state, error } = await send("POST", `webhooks/${id}/test`);
        if (state === "delivered") toast("The test message was accepted");
        else toast(`The test failed: ${error}`, { failed: true });
      } finally {
        this.#testing.delete(id);
      }
    });
  }

  #remove({ id, host }) {
    return openDialog({
      title: "Remove this webhook?",
      content: h(
        "p",
        h("strong", host),
        " will hear of no more alerts, and messages that wait for it are dropped.",
      ),
      action: "Remove",
      danger: true,
      submit: () => send("DELETE", `webhooks/${id}`),
    });
  }

  #entry(webhook) {
    const { id, host, last_delivery: last } = webhook;
    const toggleLog = () => {
      if (!this.#logs.delete(id)) this.#logs.set(id, null);
      this.app.refresh();
    };
    const facts = [
      FORMATS[webhook.format],
      SEVERITIES[webhook.severity],
      webhook.project && `project ${webhook.project}`,
      webhook.from_setting && "set by RLVITALS_WEBHOOK",
      webhook.pending > 0 && `${plural(webhook.pending, "message")} waiting`,
    ];
    const trouble = webhook.disabled_reason
      ? `Disabled until a test succeeds: ${webhook.disabled_reason}`
      : last?.error;
    return h(
      "div.webhook.stack.tight",
      { key: id },
      h(
        "div.row.apart",
        h(
          "div",
          h(
            "div.row",
            h("strong", host),
            last && [stateBadge(last), h("small", timeAgo(last.last_attempt))],
          ),
          h("small", facts.filter(Boolean).join(" · ")),
        ),
        h(
          "div.row",
          h(
            "button",
            { onclick: () => this.#test(webhook) },
            this.#testing.has(id) ? "Sending…" : "Send a test",
          ),
          h("button", { "aria-pressed": this.#logs.has(id), onclick: toggleLog }, "Delivery log"),
          !webhook.from_setting &&
            iconButton("delete", `Remove ${host}`, () => this.app.act(() => this.#remove(webhook))),
        ),
      ),
      trouble && h("p.problem", capitalised(trouble)),
      this.#logs.get(id) && logTable(this.#logs.get(id)),
    );
  }
}
