/** Scroll a strip so that its current item, or the start of its current span, is in the middle. */
function centre(strip) {
  const item = strip.querySelector(".current, .spanned")?.getBoundingClientRect();
  const frame = strip.getBoundingClientRect();
  if (item) strip.scrollLeft += item.x + item.width / 2 - frame.x - frame.width / 2;
}

export default {
  initialize,
  render({ model, el }) {
    el.classList.add("gl", "tex2jax_ignore", "mathjax_ignore");
    const subject = () => el.querySelector("[data-subject]")?.dataset.subject;
    const show = () => {
      const focused = el.contains(document.activeElement) && document.activeElement.dataset.click;
      const earlier = subject();
      el.innerHTML = model.get("html"); // Filled in the kernel, with every value escaped.
      el.hidden = !model.get("html").trim();
      if (focused) el.querySelector(`[data-click="${CSS.escape(focused)}"]`)?.focus({ preventScroll: true });
      if (subject() !== earlier) el.closest(".gl-view")?.scrollTo(0, 0);
      el.querySelectorAll(".gl-strip").forEach(centre);
    };
    el.addEventListener("click", (event) => {
      const value = event.target.closest("[data-click]")?.dataset.click;
      // The second click of a double click would repeat the gesture, or hit what the first revealed.
      if (value && event.detail < 2) model.send({ kind: "click", value });
    });
    model.on("change:html", show);
    show();
  },
};
