/**
 * anywidget drops every message, for good, to a widget whose script took two seconds to load, as
 * on a busy machine. Such a widget listens as plain widgets do, and asks for what it has missed.
 */
async function initialize({ model }) {
  const widget = await model.widget_manager.get_model(model.get("comm_id"));
  const plain = Object.getPrototypeOf(widget.constructor).prototype;
  widget._handle_comm_msg({ content: { data: {} } }).catch(() => {
    widget.comm?.on_msg(plain._handle_comm_msg.bind(widget));
    widget.comm?.send({ method: "request_state" });
  });
}

