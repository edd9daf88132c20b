// Not a module: it must run before the first paint.
{
  const root = document.documentElement;
  document.addEventListener("click", (event) => {
    if (!event.target.closest("#theme")) return;
    const dark = matchMedia("(prefers-color-scheme: dark)").matches;
    const shown = root.dataset.theme ?? (dark ? "dark" : "light");
    localStorage.theme = root.dataset.theme = shown === "dark" ? "light" : "dark";
  });
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
}
