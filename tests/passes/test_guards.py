"""Each guard's predicate, asked outside its pass."""

import pytest

import graphlab as gl
from tests import graphs

COND = 'x = Placeholder(); p = Placeholder(dtype="bool"); s = Switch(x, p)\n'
FIXED = "x = Placeholder(); p = Const(value=True); s = Switch(x, p); v = VariableV2()\n"
DATASET = 'd = Placeholder(dtype="variant"); n = Placeholder(dtype="int64")\n'
PASSES = [
    gl.passes.ModelPruner,
    gl.passes.DependencyOptimizer,
    gl.passes.CommonSubgraphElimination,
    gl.passes.NoopElimination,
    gl.passes.DeadBranches,
    gl.passes.InlineFunctions,
    gl.passes.DebugStripper,
]
GUARDS = {guard.name: guard for pass_ in PASSES for guard in pass_.guards}


@pytest.mark.parametrize("sample", gl.datasets.names())
def test_every_guard_has_a_predicate_for_any_model(sample):
    model = gl.datasets.load(sample)
    for guard in GUARDS.values():
        verdict = guard.holds(model)
        assert (verdict.dtype, verdict.shape) == (bool, (model.graph.size,)), guard.name


@pytest.mark.parametrize(
    ("guard", "text"),
    [
        ("driven_by_control", "x = Placeholder(); c = Neg(x, ^x); i = Identity(x, ^c); y = Neg(i)"),
        ("anchors_control", COND + "i = Identity(s:1); k = Identity(s); y = Neg(k, ^i)"),
        ("feeds_merge", COND + "k = Identity(s); i = Identity(x, ^p); y = Merge(i, k)"),
        ("reads_variable", "v = VariableV2(); i = Identity(v); k = Neg(i); y = Identity(k)"),
        ("crosses_devices", "x = Const(); i = Identity(x) @/cpu:1; y = Neg(i) @/cpu:2"),
        (
            "predicate_unknown",
            FIXED + 'q = Placeholder(dtype="bool"); i = Switch(s, q); y = Neg(i)',
        ),
        ("runs_effect", FIXED + "w = Assign(v, x); a = Neg(s, ^w); i = Merge(a, s:1); y = Neg(i)"),
        ("deadness_observed", "p = Const(value=True); i = Switch(p, p); y = Merge(i, i:1, ^p)"),
        ("count_unknown", DATASET + "i = TakeDataset(d, n); y = Identity(i)"),
    ],
)
def test_a_predicate_selects_just_the_node_that_it_describes(guard, text):
    model = graphs.model(text, fetch="y")
    assert model.nodes["name"][GUARDS[guard].holds(model)].tolist() == ["i"]
