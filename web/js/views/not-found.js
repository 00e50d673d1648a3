import { message } from "../components/message.js";
import { render } from "../dom.js";

export class NotFoundView {
  title = "Not found";

  constructor(root) {
    render(root, message("Not found", "the dashboard has no page at this address"));
  }

  refresh() {}
}
