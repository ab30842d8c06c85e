"""The drawings of docs/concepts.md."""

import graphlab as gl
from scripts.manual.diagrams import Panel, before_and_after, side_by_side
from tests import graphs


def drawings() -> dict[str, str]:
    return {
        "control_edges": _control_edges(),
        "switch_and_merge": _switch_and_merge(),
        "refs": _refs(),
        "roots": _roots(),
        "placement": _placement(),
    }


def _control_edges() -> str:
    gate = graphs.model(
        """a = NoOp(); b = NoOp(); c = NoOp(); gate = NoOp(^a, ^b, ^c)
        x = NoOp(^gate); y = NoOp(^gate); z = NoOp(^gate)"""
    )
    trace = gl.run(gate, lambda model: gl.Edit(model).bypass("gate", gl.Reason("bypassed")))
    before, after = trace.steps["control_edges"]
    return before_and_after(trace, (f"{before} control edges", f"{after} without the gate"))


def _switch_and_merge() -> str:
    model = graphs.model(
        """x = Placeholder(); p = Placeholder(dtype="bool"); s = Switch(x, p)
        a = Exp(s); b = Sin(s:1); y = Merge(a, b)"""
    )
    panels = []
    for value in (False, True):
        trace = gl.run(model, [gl.passes.SetConstants({"p": value}), "dead_branches"])
        dead = trace.decisions.query("reason == 'dead'")["id"]
        panels.append(Panel(f"when p is {str(value).lower()}", model, dict.fromkeys(dead, "dead")))
    return side_by_side(*panels)


def _refs() -> str:
    model = graphs.model(
        """v = VariableV2(); x = Placeholder(); write = Assign(v, x)
        read = Identity(write); y = Neg(read)"""
    )
    trace = gl.run(model, "model_pruner(disable=[receives_ref])")
    return before_and_after(trace, ("y gets a value", "y gets the variable itself"))


def _roots() -> str:
    model = graphs.model(
        """x = Placeholder(); target = Const(); logits = Exp(x)
        y = Softmax(logits); loss = Sub(logits, target)"""
    )
    panels = []
    for fetch in ("loss", "y"):
        trace = gl.run(model.with_roots(fetch), "prune_unreachable")
        gone = trace.decisions.query("action == 'removed'")["id"]
        panels.append(Panel(f'fetch="{fetch}"', trace[0].model, dict.fromkeys(gone, "gone")))
    return side_by_side(*panels)


def _placement() -> str:
    model = graphs.model(
        """w = VariableV2() @/cpu:0; read = Identity(w)
        a = Exp(read) @/gpu:0; b = Sin(read) @/gpu:0; y = AddV2(a, b) @/gpu:0"""
    )
    placed = gl.analysis.placement(model)["device"].to_dict()
    return side_by_side(Panel("as requested", model), Panel("as placed", model, devices=placed))
