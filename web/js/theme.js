// Light or dark: the system's choice, until the user makes another. boot.js applies it at first.

const KEY = "rlvitals-theme";
const root = document.documentElement;
const prefersDark = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = () => (prefersDark.matches ? "dark" : "light");
let followsSystem = root.dataset.theme === systemTheme();

export const isDark = () => root.dataset.theme === "dark";

/** The value of a colour in base.css, for Plotly, which cannot read CSS variables. */
export const colour = (name) => getComputedStyle(root).getPropertyValue(`--${name}`).trim();

function apply(theme) {
  root.dataset.theme = theme;
  dispatchEvent(new Event("themechange"));
}

export function toggleTheme() {
  const theme = isDark() ? "light" : "dark";
  followsSystem = theme === systemTheme();
  apply(theme);
  try {
    if (followsSystem) localStorage.removeItem(KEY);
    else localStorage.setItem(KEY, theme);
  } catch {
    // Storage is switched off: the choice lasts as long as the page.
  }
}

prefersDark.addEventListener("change", () => followsSystem && apply(systemTheme()));
