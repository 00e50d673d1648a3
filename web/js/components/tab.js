// The browser tab's title and icon, which show health from across the room.

const STROKE = 'fill="none" stroke-width="3.5" stroke-linecap="round"';
const LOOKS = {
  critical: {
    prefix: "✖ Critical · ",
    drawing: `<path d="M10 1h12l9 9v12l-9 9H10l-9-9V10z" fill="#d1293d"/>
      <path d="M11 11l10 10m0-10L11 21" stroke="#fff" ${STROKE}/>`,
  },
  warning: {
    prefix: "▲ Warning · ",
    drawing: `<path d="M16 1l16 29H0z" fill="#f2ab1d"/>
      <path d="M16 12v7m0 6v.1" stroke="#000" ${STROKE}/>`,
  },
  offline: {
    prefix: "Offline · ",
    drawing: `<rect width="32" height="32" rx="8" fill="#7b8494"/>
      <path d="M6 17h20" stroke="#fff" ${STROKE}/>`,
  },
};

export function showInTab(title, health) {
  const look = LOOKS[health];
  const text = `${look?.prefix ?? ""}${title ? `${title} · ` : ""}rlvitals`;
  if (document.title !== text) document.title = text;

  const svg = `<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 32 32">${look?.drawing}</svg>`;
  const href = look ? `data:image/svg+xml,${encodeURIComponent(svg)}` : "icon.svg";
  const link = document.querySelector("link[rel=icon]");
  if (link.getAttribute("href") !== href) link.setAttribute("href", href);
}
