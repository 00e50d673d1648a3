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

  // Plotly is most of the wait for a first chart, so its download starts before the modules'.
  if (/^#\/(runs\/|compare)/.test(location.hash)) {
    const script = Object.assign(document.createElement("script"), {
      id: "plotly",
      src: "plotly.min.js",
      onerror: () => script.remove(),
    });
    document.head.append(script);
  }
}
