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
}
