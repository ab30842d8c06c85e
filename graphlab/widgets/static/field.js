function add(parent, tag, properties = {}) {
  return parent.appendChild(Object.assign(document.createElement(tag), properties));
}

function labelled(el, text, tag, properties) {
  const id = `gl-field-${Math.random()}`;
  add(el, "label", { className: "widget-label", htmlFor: id, textContent: text, hidden: !text });
  return add(el, tag, { id, ...properties });
}

// Each kind makes its elements, and returns a function that shows a value in them.
const KINDS = {
  text(el, model, send) {
    el.classList.add("widget-text");
    const input = labelled(el, model.get("description"), "input", { type: "text" });
    let isTyping = false;
    const commit = () => isTyping && ((isTyping = false), send(input.value));
    input.addEventListener("input", () => ((isTyping = true), model.get("is_live") && commit()));
    input.addEventListener("change", commit);
    input.addEventListener("blur", commit);
    input.addEventListener("keydown", ({ key }) => key === "Enter" && commit());
    return (value) => {
      input.placeholder = model.get("example");
      if (!isTyping && input.value !== value) input.value = value;
    };
  },
  tick(el, model, send) {
    const label = add(el, "label", { className: "gl-tick" });
    const input = add(label, "input", { type: "checkbox", onchange: () => send(input.checked) });
    label.append(model.get("description"));
    return (value) => (input.checked = value);
  },
  toggle(el, model, send) {
    const button = add(el, "button", { className: "jupyter-button" });
    button.onclick = () => send(button.ariaPressed !== "true");
    return (value) => {
      button.textContent = model.get("description");
      button.ariaPressed = String(button.classList.toggle("mod-active", value));
    };
  },
  menu(el, model, send) {
    el.classList.add("widget-dropdown");
    const select = labelled(el, model.get("description"), "select", { onchange: () => send(select.value) });
    let listed;
    return (value) => {
      const options = model.get("options");
      if (options !== listed) select.replaceChildren(...options.map((text) => new Option(text, text)));
      select.selectedIndex = (listed = options).indexOf(value);
    };
  },
  buttons(el, model, send) {
    el.classList.add("gl-buttons");
    const make = (textContent) =>
      add(el, "button", { textContent, className: "jupyter-button", onclick: () => send(textContent) });
    const buttons = model.get("options").map(make);
    return (value) => {
      for (const button of buttons) {
        button.ariaPressed = String(button.classList.toggle("mod-active", button.textContent === value));
      }
    };
  },
};

export default {
  initialize,
  render({ model, el }) {
    el.classList.add("jupyter-widgets", "widget-inline-hbox", "gl-field");
    let sent = { serial: 0 };
    const send = (value) => {
      sent = { serial: Math.max(sent.serial, model.get("shown").serial) + 1, value };
      model.send({ kind: "change", value: sent });
      refresh();
    };
    const show = KINDS[model.get("kind")](el, model, send);
    // What the kernel said before it heard of the last change is out of date.
    const refresh = () => show((model.get("shown").serial < sent.serial ? sent : model.get("shown")).value);
    for (const name of ["shown", "options", "example", "description"]) model.on(`change:${name}`, refresh);
    refresh();
  },
};
