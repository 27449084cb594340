// What keys and clicks do anywhere in a dashboard. Listeners on the window hear them before JupyterLab and ipywidgets.

function listenToControls() {
  const inDashboard = event => event.target.closest?.(".nbp-dashboard");

  addEventListener("keydown", event => {
    if (!inDashboard(event)) return;
    // In JupyterLab, "m" converts the cell and "dd" deletes it. Those shortcuts are bound to the focused element
    // itself, so the attribute does nothing on an ancestor. Saving and leaving the dashboard stay with JupyterLab.
    const isJupyters = event.ctrlKey || event.metaKey || event.key === "Escape";
    event.target.toggleAttribute("data-lm-suppress-shortcuts", !isJupyters);

    const inField = event.target.matches(".nbp-form input:is([type=text], [type=password])");
    if (inField && event.key === "Enter" && !isJupyters && !event.repeat && !event.isComposing) {
      // Inside a cell, JupyterLab keeps the browser from submitting a form on Enter.
      event.preventDefault();
      // The field's text must reach the kernel before the click does.
      event.target.dispatchEvent(new Event("change", {bubbles: true}));
      event.target.closest(".nbp-form").querySelector(".nbp-submit").click();
    }
  }, true);

  // The kernel disables a button too late for the second half of a double click.
  addEventListener("click", event => {
    if (event.detail > 1 && inDashboard(event) && event.target.closest(".jupyter-button")) event.stopPropagation();
  }, true);
  return true;
}

globalThis.nbprofileListens ??= listenToControls();
