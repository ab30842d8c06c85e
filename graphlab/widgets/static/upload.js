const PIECE = 4_000_000;

export default {
  initialize,
  render({ model, el }) {
    el.classList.add("gl");
    el.innerHTML = `<button class="jupyter-button gl-upload">Upload…</button><input type="file" hidden>`;
    const [button, input] = el.children;
    let received = () => {};
    model.on("msg:custom", () => received());
    button.addEventListener("click", () => input.click());
    input.addEventListener("change", async () => {
      const [file] = input.files;
      if (!file) return;
      const fits = file.size <= model.get("limit");
      for (let piece = 0; fits && piece * PIECE < file.size; piece++) {
        button.textContent = `${Math.round((100 * piece * PIECE) / file.size)}%`;
        const bytes = await file.slice(piece * PIECE, (piece + 1) * PIECE).arrayBuffer();
        await new Promise((resolve) => {
          received = resolve;
          model.send({ kind: "piece", value: piece }, undefined, [bytes]);
        });
      }
      model.send({ kind: fits ? "whole" : "too_large", value: file.name });
      button.textContent = "Upload…";
      input.value = "";
    });
  },
};
