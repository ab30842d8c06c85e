export default {
  render({ model, el }) {
    el.classList.add("jupyter-widgets", "widget-inline-hbox", "widget-dropdown");
    const [label, select] = ["label", "select"].map((tag) => el.appendChild(document.createElement(tag)));
    label.className = "widget-label";
    label.style.width = "initial";
    label.htmlFor = select.id = `gl-menu-${Math.random()}`;
    label.textContent = model.get("description");
    const showChoice = () => (select.selectedIndex = model.get("index") ?? -1);
    const showOptions = () => {
      select.replaceChildren(...model.get("_options_labels").map((text) => new Option(text, text)));
      showChoice();
    };
    select.addEventListener("change", () => model.send({ kind: "choice", value: select.value }));
    model.on("change:_options_labels", showOptions);
    model.on("change:index", showChoice);
    showOptions();
  },
};
