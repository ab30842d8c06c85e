"""What a widget shows in a notebook that runs unattended, where it could answer no click."""

import os
from typing import Any

from IPython.core.getipython import get_ipython

from graphlab.drawing import draw
from graphlab.widgets.session import Session


def is_unattended() -> bool:
    """nbconvert and its kin tell the kernel that nobody is there to type. So does Voilà."""
    kernel: Any = getattr(get_ipython(), "kernel", None)
    request = kernel.get_parent() if hasattr(kernel, "get_parent") else {}
    can_type = request.get("content", {}).get("allow_stdin", True)
    return not can_type and "VOILA_REQUEST_URL" not in os.environ


def still(session: Session) -> dict[str, Any]:
    if not session.branches:
        return {"text/plain": "No model is open."}
    trace, node = session._so_far, session._state.node
    around = node if node is not None and session.model.graph.holds(node) else None
    return {"image/svg+xml": draw(trace, around)._repr_svg_(), "text/plain": repr(trace)}
