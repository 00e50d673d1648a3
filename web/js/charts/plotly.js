// Plotly is large, so only pages with charts wait for it. boot.js may have asked for it already.

import { ApiError } from "../api.js";

export const PLOTLY_CONFIG = {
  displayModeBar: false,
  displaylogo: false,
  showSendToCloud: false,
  typesetMath: false,
  showTips: false,
  showAxisDragHandles: false,
  doubleClick: false,
  scrollZoom: false,
};

let loading = null;

export function loadPlotly() {
  if (window.Plotly) return Promise.resolve(window.Plotly);
  loading ??= new Promise((resolve, reject) => {
    const script = document.getElementById("plotly") ?? document.createElement("script");
    script.onload = () => resolve(window.Plotly);
    script.onerror = () => {
      script.remove();
      loading = null;
      reject(new ApiError(0, "Plotly could not be loaded"));
    };
    if (!script.isConnected) document.head.append(Object.assign(script, { src: "plotly.min.js" }));
  });
  return loading;
}

/** Fetch it into the cache, without the pause that running it takes. */
export function prefetchPlotly() {
  if (window.Plotly || document.querySelector("link[rel=prefetch]")) return;
  const hint = { rel: "prefetch", href: "plotly.min.js" };
  document.head.append(Object.assign(document.createElement("link"), hint));
}

/** Plotly reads labels as markup. It decodes these three entities, and not `&quot;`. */
export function asText(label) {
  return label.replaceAll("&", "&amp;").replaceAll("<", "&lt;").replaceAll(">", "&gt;");
}

let queue = Promise.resolve();

/** Draw one chart at a time, and let the browser paint and take input in between. */
export function inTurn(draw) {
  const turn = queue.then(draw);
  queue = turn.catch(() => {}).then(() => new Promise((resolve) => setTimeout(resolve)));
  return turn;
}
