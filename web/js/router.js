// A view and its state live in the URL's fragment, as in #/runs/7?from=1000&to=2000.

import { queryString } from "./api.js";

export function currentRoute() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*?)\/?(?:\?(.*))?$/);
  return { path: path || "runs", params: Object.fromEntries(new URLSearchParams(query)) };
}

export const params = () => currentRoute().params;

export const link = (path, query = {}) => `#/${path}${queryString(query)}`;

/** A link to this view with some of its parameters changed; null removes one. */
export function linkWith(changes) {
  const route = currentRoute();
  return link(route.path, { ...route.params, ...changes });
}

/** Note a change of state in the URL, without adding to the history. */
export function setParams(changes) {
  history.replaceState(null, "", linkWith(changes));
}

/** A parameter if it is one of `choices`, since a URL may have been typed or cut short. */
export function choiceParam(name, choices) {
  return choices.find((choice) => choice === params()[name]) ?? null;
}

export function countParam(name) {
  return /^\d{1,15}$/.test(params()[name] ?? "") ? Number(params()[name]) : null;
}
