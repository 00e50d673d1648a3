import { h } from "../dom.js";

/** The server's sentences mark code with backticks. Either way it is only ever text. */
export function prose(text) {
  return (text ?? "").split(/`([^`]+)`/).map((part, index) => (index % 2 ? h("code", part) : part));
}
