// A plain script that runs before the first paint, so that the page never flashes the wrong theme.
{
  let chosen = null;
  try {
    chosen = localStorage.getItem("rlvitals-theme");
  } catch {
    // Storage is switched off: follow the system.
  }
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  document.documentElement.dataset.theme = chosen ?? system;

  // Plotly is large, so its download starts before the modules'.
  if (/^#\/(runs\/\d|compare)/.test(location.hash)) {
    const preload = { rel: "preload", as: "script", href: "plotly.min.js" };
    document.head.append(Object.assign(document.createElement("link"), preload));
  }
}
