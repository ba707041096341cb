// Two things that Streamlit has no setting for. `pagePaths` holds the URL path of every page.
function installPageScript(pagePaths) {
  // Streamlit stores the chosen theme under the path that the tab first loaded, so copy it to every path.
  const getThemeKey = (path) => `stActiveTheme-${path}-v2`;
  const loadedPath = new URL(performance.getEntriesByType("navigation")[0].name).pathname;
  const copyTheme = () => {
    const theme = localStorage.getItem(getThemeKey(loadedPath));
    for (const path of theme ? pagePaths : []) {
      localStorage.setItem(getThemeKey(new URL(path, location.href).pathname), theme);
    }
  };
  addEventListener("pagehide", copyTheme);
  document.addEventListener("visibilitychange", copyTheme);

  // Plotly's own download button has one format, and a JSON configuration cannot define a second button.
  const createDownloadButton = (chart, format) => {
    const name = format.toUpperCase();
    const button = document.createElement("button");
    Object.assign(button, { className: "modebar-btn download", textContent: name });
    button.ariaLabel = `Download as ${name}`;
    button.onclick = () => {
      const { filename } = chart._context.toImageButtonOptions;
      const size = { width: chart.offsetWidth, height: chart.offsetHeight };
      Plotly.downloadImage(chart, { format, filename, ...size, scale: format === "png" ? 2 : 1 });
    };
    return button;
  };
  const toolbars = document.getElementsByClassName("modebar");
  new MutationObserver(() => {
    for (const toolbar of toolbars) {
      if (toolbar.querySelector(".download")) continue;
      const chart = toolbar.closest(".js-plotly-plot");
      const group = Object.assign(document.createElement("div"), { className: "modebar-group" });
      group.append(createDownloadButton(chart, "png"), createDownloadButton(chart, "svg"));
      toolbar.prepend(group);
    }
  }).observe(document.body, { childList: true, subtree: true });
  return true;
}
