const PARTS = `
<div class="gl-map-tools">
  <input type="search" placeholder="Find a node" aria-label="Find a node">
  <button class="gl-map-next" title="Select the next node that changed. With Shift, the one before."></button>
  <button class="gl-map-up" hidden></button>
  <label class="gl-map-colours">Colour by<select aria-label="Colour by"></select></label>
  <button class="gl-map-control" aria-pressed="true" title="Show or hide control edges">Control edges</button>
</div>
<div class="gl-map-stage">
  <div class="gl-map-frame" tabindex="0" role="group" aria-label="Map"><svg class="gm"><g></g></svg></div>
  <div class="gl-map-list" hidden></div>
</div>
<div class="gl-map-foot">
  <div class="gl-map-legend"></div>
  <div class="gl-map-camera">
    <button data-zoom="1.25" aria-label="Zoom in">+</button>
    <button data-zoom="0.8" aria-label="Zoom out">−</button>
    <button class="gl-map-fit" title="Bring the whole map in sight">Fit</button>
    <button data-send="overview:" title="Go back to the boxes that were open at first">Reset</button>
  </div>
</div>`;
const ARROWS = { ArrowLeft: [60, 0], ArrowRight: [-60, 0], ArrowUp: [0, 60], ArrowDown: [0, -60] };

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function sender(value, properties, ...children) {
  const button = element("button", properties, ...children);
  button.dataset.send = value;
  return button;
}

function rectOf(box) {
  const { e, f } = box.transform.baseVal[0].matrix;
  const { width, height } = box.querySelector(".gm-face");
  return [e, f, width.baseVal.value, height.baseVal.value];
}

// Boxes slide from where they were, and what is new fades in.
function animate(world, before, [dx, dy]) {
  if (matchMedia("(prefers-reduced-motion: reduce)").matches) return;
  for (const part of world.children) {
    const was = before.get(part.dataset.box);
    const at = ([x, y]) => ({ transform: `translate(${x}px, ${y}px)` });
    const frames = was ? [at([was[0] + dx, was[1] + dy]), at(rectOf(part))] : [{ opacity: 0, offset: 0 }];
    part.animate(frames, { duration: 220, easing: was ? "ease-out" : "ease-in" });
  }
}

function legendEntry([label, mark]) {
  const swatch = element("i", mark.startsWith("#") ? { style: `background: ${mark}` } : { className: `gl-map-${mark}-mark` });
  return element("span", {}, swatch, label);
}

function listRow({ node, name, op, is_gone }) {
  const properties = { title: name, className: is_gone ? "gl-map-gone" : "" };
  return sender(`go:${node}`, properties, element("span", {}, name), element("small", {}, op));
}

export default {
  initialize,
  render({ model, el }) {
    el.classList.add("gl-map", "tex2jax_ignore", "mathjax_ignore");
    el.innerHTML = PARTS;
    const part = (name) => el.querySelector(`.gl-map-${name}`);
    const [frame, world, search] = [part("frame"), el.querySelector("g"), el.querySelector("input")];
    const choice = el.querySelector("select");
    const camera = new Camera(frame, world);
    const send = (value) => model.send({ kind: "click", value });
    const rects = () => new Map([...world.querySelectorAll(".gm-box")].map((box) => [box.dataset.box, rectOf(box)]));
    let lastMove = null;

    const draw = () => {
      const picture = model.get("picture");
      if (!picture?.move) return;
      const before = rects();
      world.innerHTML = picture.svg; // Written in the kernel, with every name escaped.
      camera.bounds = picture.bounds;
      if (picture.move.serial !== lastMove) move(picture.move, before);
      lastMove = picture.move.serial;
      showTools(picture);
      markRow();
    };

    const move = ({ how, key }, before) => {
      const after = rects();
      const [was, rect] = [before.get(key), after.get(key)];
      if (how === "fit" || !rect) return camera.fit(false, LEGIBLE);
      const hasMoved = String([...before]) !== String([...after]);
      if (hasMoved && before.size) {
        const shift = was ? [rect[0] - was[0], rect[1] - was[1]] : [0, 0];
        camera.panBy(-shift[0] * camera.zoom, -shift[1] * camera.zoom);
        animate(world, before, shift);
        world.getBoundingClientRect(); // Starts the glide that follows from here.
      }
      if (how === "show") camera.show(rect, 130);
      else if (hasMoved) camera.show(rect);
    };

    const showTools = ({ changes, change, colours, colour, has_control, legend, inside }) => {
      const counted = change ? `${change.toLocaleString("en")} of ${changes.toLocaleString("en")}` : "";
      part("next").replaceChildren("Next change", element("small", {}, counted));
      part("next").hidden = !changes;
      choice.replaceChildren(...colours.map((name) => element("option", { selected: name === colour }, name)));
      part("control").hidden = !has_control;
      part("legend").replaceChildren(...legend.map(legendEntry));
      part("up").hidden = !inside;
      part("up").textContent = `↑ Out of ${inside?.name}`;
      part("up").dataset.send = `toggle:${inside?.key}`;
    };

    const list = () => {
      const { title, rows, previous, next } = model.get("listing") ?? {};
      part("list").hidden = !rows;
      if (!rows) return;
      const page = (start, label) => (start === null ? [] : [sender(`page:${start}`, { className: "gl-map-page" }, label)]);
      part("list").replaceChildren(
        element("header", {}, element("span", {}, title), sender("search:", { ariaLabel: "Close the list" }, "×")),
        element("div", {}, ...page(previous, "Earlier"), ...rows.map(listRow), ...page(next, "More")),
      );
      markRow();
    };

    const markRow = () => {
      for (const row of part("list").querySelectorAll("button")) {
        row.classList.toggle("gl-map-current", row.dataset.send === `go:${model.get("picture").node}`);
      }
    };

    el.addEventListener("click", ({ target, shiftKey, detail }) => {
      const button = target.closest("button");
      const box = target.closest(".gm-box");
      const more = target.closest(".gm-more");
      if (button?.dataset.send === "search:") search.value = "";
      if (button?.dataset.send) send(button.dataset.send);
      else if (button?.dataset.zoom) camera.zoomBy(Number(button.dataset.zoom));
      else if (button === part("fit")) camera.fit(true);
      else if (button === part("next")) send(`change:${shiftKey ? -1 : 1}`);
      else if (button === part("control")) button.ariaPressed = String(!el.classList.toggle("gl-map-data-only"));
      else if (more) send(`more:${more.dataset.more}`);
      else if (box && detail < 2) clickBox(box, target);
    });

    // One click opens a scope or selects a node, and a second opens the node. The first may replace
    // the picture under the pointer, which would swallow the second, so that one counts as it begins.
    let justSelected = null;
    frame.addEventListener("mousedown", ({ detail }) => {
      if (detail === 2 && justSelected) send(`toggle:${justSelected}`);
      justSelected = null;
    });
    const clickBox = (box, target) => {
      const { box: key, node } = box.dataset;
      if (target.closest(".gm-toggle")) return send(`toggle:${key}`);
      if (box.matches(".gm-open") && !target.closest(".gm-title")) return;
      if (node && box.matches(".gm-opens")) justSelected = key;
      send(`box:${key}`);
    };

    choice.addEventListener("change", () => send(`colour:${choice.value}`));

    let typing;
    search.addEventListener("input", () => {
      clearTimeout(typing);
      typing = setTimeout(() => send(`search:${search.value}`), 200);
    });
    search.addEventListener("keydown", ({ key }) => {
      if (key !== "Enter") return;
      clearTimeout(typing);
      send(`find:${search.value}`);
    });
    frame.addEventListener("keydown", (event) => {
      if (event.key in ARROWS) camera.panBy(...ARROWS[event.key]);
      else if (["+", "=", "-"].includes(event.key)) camera.zoomBy(event.key === "-" ? 0.8 : 1.25);
      else if (event.key === "f") camera.fit(true);
      else if (event.key.toLowerCase() === "n") send(`change:${event.shiftKey ? -1 : 1}`);
      else return;
      event.preventDefault();
    });

    model.on("change:picture", draw);
    model.on("change:listing", list);
    draw();
    list();
  },
};
