/* Keys and clicks in all of graphlab's widgets. */
const OURS = ".gl, .gl-view, .gl-explorer";

function onKey(event) {
  const { target, key } = event;
  if (key === "Escape") document.querySelector(".gl-explorer:popover-open")?.removeAttribute("popover");
  if (!target.closest?.(OURS)) return;
  // Jupyter takes plain keys for commands: `m` would turn the cell to Markdown, `d d` delete it.
  // It only respects this attribute on the focused element itself.
  const isForJupyter = event.ctrlKey || event.metaKey || event.altKey || (event.shiftKey && key === "Enter");
  target.toggleAttribute("data-lm-suppress-shortcuts", !isForJupyter);
  const submit = target.closest(".gl-form")?.querySelector(".gl-submit");
  if (submit && key === "Enter" && !isForJupyter && !event.repeat && target.matches("input[type=text]")) {
    target.dispatchEvent(new Event("change", { bubbles: true }));
    submit.click();
  }
}

function onClick(event) {
  if (event.detail > 1 && event.target.closest?.(".gl-submit")) event.stopPropagation();
  if (event.target.closest?.(".gl-fill")) {
    // A popover is drawn above the page, where no ancestor can clip it.
    const explorer = event.target.closest(".gl-explorer");
    if (explorer.matches(":popover-open")) explorer.removeAttribute("popover");
    else Object.assign(explorer, { popover: "manual" }).showPopover();
  }
}

/** A tick that holds for one attempt goes as the button is pressed, not when the kernel is done. */
function afterClick({ target }) {
  target.closest?.(".gl-submit")?.closest(".gl-form")?.querySelector(".gl-once :checked")?.click();
}

if (!window.graphlabListens) {
  window.graphlabListens = true;
  window.addEventListener("keydown", onKey, { capture: true });
  window.addEventListener("click", onClick, { capture: true });
  window.addEventListener("click", afterClick);
}
