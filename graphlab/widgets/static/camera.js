// Pans and zooms `world` inside `frame`. A point p of the world is at p * zoom + (x, y).
const LARGEST_FIT = 1.2;
const LEGIBLE = 0.9091; // The smallest text is then 10 px.
const MARGIN = 14;

class Camera {
  x = 0;
  y = 0;
  zoom = 1;
  bounds = [0, 0, 1, 1];
  wanted = () => this.fit(false, LEGIBLE); // Done again when the frame is resized, until the user moves.

  constructor(frame, world) {
    Object.assign(this, { frame, world });
    new ResizeObserver(() => frame.clientWidth && this.wanted?.()).observe(frame);
    frame.addEventListener("pointerdown", (event) => this.drag(event));
    frame.addEventListener("wheel", (event) => this.wheel(event), { passive: false });
  }

  set(x, y, zoom, glides = false) {
    Object.assign(this, { x, y, zoom });
    this.world.classList.toggle("gl-glides", glides);
    this.world.style.transform = `translate(${x}px, ${y}px) scale(${zoom})`;
  }

  zoomFor([, , width, height], margin = 0) {
    const { clientWidth, clientHeight } = this.frame;
    return Math.max(Math.min((clientWidth - margin) / width, (clientHeight - margin) / height), 0.01);
  }

  // If the frame is too small for the least zoom, it shows the start of the map.
  fit(glides = false, least = 0) {
    const [x, y, width, height] = this.bounds;
    const zoom = Math.max(Math.min(this.zoomFor(this.bounds), LARGEST_FIT), least);
    const centred = (start, length, frame) => Math.max((frame - length * zoom) / 2, 0) - start * zoom;
    this.set(centred(x, width, this.frame.clientWidth), centred(y, height, this.frame.clientHeight), zoom, glides);
    this.wanted = () => this.fit(false, least);
  }

  // Brings a rectangle in sight at a size that can be read, and moves no more than that takes.
  show(rect, margin = MARGIN) {
    const { clientWidth, clientHeight } = this.frame;
    if (this.zoomFor(this.bounds) >= LEGIBLE && this.zoom <= LARGEST_FIT) return this.fit(true);
    this.wanted = clientWidth ? null : () => this.show(rect, margin);
    const room = Math.max(this.zoomFor(rect, 2 * MARGIN), LEGIBLE / 2);
    const zoom = Math.min(Math.max(this.zoom, LEGIBLE), room);
    const along = (offset, start, length, frame) => {
      const gap = Math.max(Math.min(margin, (frame - length * zoom) / 2), MARGIN);
      const middle = offset + (start + length / 2) * this.zoom - (length * zoom) / 2;
      return Math.max(Math.min(middle, frame - gap - length * zoom), gap) - start * zoom;
    };
    const [x, y, width, height] = rect;
    this.set(along(this.x, x, width, clientWidth), along(this.y, y, height, clientHeight), zoom, true);
  }

  panBy(dx, dy) {
    this.wanted = null;
    this.set(this.x + dx, this.y + dy, this.zoom);
  }

  zoomBy(factor, x = this.frame.clientWidth / 2, y = this.frame.clientHeight / 2) {
    const least = Math.min(this.zoomFor(this.bounds), 1) / 2;
    const zoom = Math.min(Math.max(this.zoom * factor, least), 4);
    this.wanted = null;
    this.set(x - ((x - this.x) * zoom) / this.zoom, y - ((y - this.y) * zoom) / this.zoom, zoom);
  }

  // The wheel scrolls the notebook until the map is clicked. A pinch arrives as Ctrl and wheel.
  wheel(event) {
    if (!event.ctrlKey && !event.metaKey && !this.frame.matches(":focus-within")) return;
    event.preventDefault();
    const { left, top } = this.frame.getBoundingClientRect();
    const turned = Math.min(Math.max(event.deltaY * (event.ctrlKey ? 4 : 1), -120), 120);
    this.zoomBy(Math.exp(-turned / 500), event.clientX - left, event.clientY - top);
  }

  drag(down) {
    if (down.button !== 0) return;
    let last = down;
    const ended = new AbortController();
    const move = (event) => {
      const [dx, dy] = [event.clientX - last.clientX, event.clientY - last.clientY];
      if (last === down && Math.hypot(dx, dy) < 4) return;
      this.frame.setPointerCapture(down.pointerId); // The click that follows then hits no box.
      this.panBy(dx, dy);
      last = event;
    };
    addEventListener("pointermove", move, { signal: ended.signal });
    for (const end of ["pointerup", "pointercancel"]) {
      addEventListener(end, () => ended.abort(), { signal: ended.signal });
    }
  }
}
