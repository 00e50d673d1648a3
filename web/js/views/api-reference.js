// The page at /docs: the server's own OpenAPI schema, laid out for reading.

import { masthead } from "../components/masthead.js";
import { prose } from "../components/prose.js";
import { section } from "../components/section.js";
import { table } from "../components/table.js";
import { h, render } from "../dom.js";
import { capitalised, plain } from "../format.js";

const BOUNDS = {
  minimum: "at least",
  maximum: "at most",
  maxLength: "longest",
  default: "default",
};
const nameOf = (pointer) => pointer.split("/").at(-1);

const joined = (parts, separator) => parts.map((part, index) => [index > 0 && separator, part]);

function typeOf(schema = {}) {
  if (schema.$ref) return h("a", { href: `#${nameOf(schema.$ref)}` }, nameOf(schema.$ref));
  if (schema.anyOf) return joined(schema.anyOf.map(typeOf), " | ");
  if (schema.enum) return schema.enum.map((value) => JSON.stringify(value)).join(" | ");
  if (schema.type === "array") return ["[", typeOf(schema.items), "]"];
  return schema.format ?? schema.type ?? "any";
}

function fieldRow(name, schema, isRequired, description = schema.description) {
  const all = { ...schema.anyOf?.[0], ...schema };
  const bounds = Object.entries(BOUNDS)
    .filter(([key]) => all[key] != null && !(all[key] > Number.MAX_SAFE_INTEGER))
    .map(([key, word]) => `${word} ${plain(all[key])}`);
  return [
    [h("code", name), !isRequired && h("small", " optional")],
    h("code", typeOf(schema)),
    [prose(description), " ", h("small", bounds.join(", "))],
  ];
}

function bodyOf(content = {}) {
  return Object.entries(content).map(([type, { schema }]) =>
    h("div", h("code", type === "application/json" ? typeOf(schema) : type)),
  );
}

function operationEntry({ path, method, operationId, summary, description, ...operation }) {
  const parameters = (operation.parameters ?? []).map((each) => [
    ...fieldRow(each.name, each.schema, each.required, each.description),
    each.in,
  ]);
  const replies = Object.entries(operation.responses).map(([status, reply]) => [
    status,
    bodyOf(reply.content),
    prose(reply.description),
  ]);
  const [firstLine, ...rest] = (description ?? summary).split("\n");
  return h(
    "details",
    { id: operationId },
    h(
      "summary",
      h(
        "span.badge.method",
        { class: { get: "info", delete: "critical" }[method] ?? "ok" },
        method.toUpperCase(),
      ),
      h("code", path),
      h("span.muted", prose(firstLine)),
    ),
    h(
      "div.stack",
      rest.length > 0 && h("p", prose(rest.join(" "))),
      parameters.length > 0 && table(["Parameter", "Type", "Meaning", "In"], parameters),
      operation.requestBody && h("div", h("small", "Body"), bodyOf(operation.requestBody.content)),
      table(["Reply", "Body", "Meaning"], replies),
    ),
  );
}

function schemaEntry([name, schema]) {
  const rows = Object.entries(schema.properties ?? {}).map(([key, each]) =>
    fieldRow(key, each, schema.required?.includes(key)),
  );
  return h(
    "details",
    { id: name },
    h("summary", h("code", name), h("span.muted", prose(schema.description))),
    h("div", rows.length ? table(["Field", "Type", "Meaning"], rows) : h("code", typeOf(schema))),
  );
}

function reference({ info, paths, components }) {
  const operations = Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, operation]) => ({
      path,
      method,
      tags: ["other"],
      ...operation,
    })),
  );
  const group = (title, entries) => section({ title }, h("div.card.flush.entries", entries));
  const tags = [...new Set(operations.map((operation) => operation.tags[0]))].sort(
    (a, b) => (b === "runs") - (a === "runs"),
  );
  const conventions =
    'Lists are `{"items": [...], "next": cursor or null}`. Numbers that are not finite are the strings `"NaN"`, `"Infinity"` and `"-Infinity"`. Where the server needs a token, send `Authorization: Bearer TOKEN`.';
  return h(
    "div.view",
    h(
      "header.page-head",
      h(
        "div",
        h("h1", "API reference ", h("small", info.version)),
        h("p.prose.muted", prose(conventions)),
      ),
      h("a.button", { href: "openapi.json" }, "OpenAPI schema"),
    ),
    tags.map((tag) =>
      group(
        capitalised(tag),
        operations.filter((each) => each.tags[0] === tag).map(operationEntry),
      ),
    ),
    group("Types", Object.entries(components.schemas).map(schemaEntry)),
  );
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (!(target instanceof HTMLDetailsElement)) return;
  target.open = true;
  target.scrollIntoView();
}

function drawMasthead() {
  render(document.getElementById("masthead"), masthead({ section: "api", dashboard: "./" }));
}

drawMasthead();
addEventListener("themechange", drawMasthead);
addEventListener("hashchange", openTarget);
const reply = await fetch("openapi.json").catch(() => null);
const advice =
  reply?.status === 401 ? h("a", { href: "./" }, "Sign in first.") : "Reload to try again.";
render(
  document.getElementById("view"),
  reply?.ok
    ? reference(await reply.json())
    : h("p.card", "The schema could not be loaded. ", advice),
);
openTarget();
