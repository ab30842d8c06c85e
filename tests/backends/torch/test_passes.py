"""Passes on torch.export programs. The oracle is PyTorch, on the saved file."""

from collections import Counter

import pytest

import graphlab as gl
from graphlab.backends.running.child import Library
from graphlab.drawing.history import every_node
from graphlab.support.errors import MissingExtraError
from tests.torch_programs import (
    assert_alike,
    behaviour,
    calls,
    exported,
    nn,
    random_program,
    saved,
    torch,
)

DYNAMIC = torch.export.Dim.DYNAMIC
X = torch.linspace(-2, 2, 12).reshape(3, 4)
QUICK_SEEDS = (0, 15, 24)  # The last two write through a dropout, which is a view outside training.
SEEDS = [pytest.param(n, marks=() if n in QUICK_SEEDS else pytest.mark.full) for n in range(40)]


@pytest.fixture
def without_torch(monkeypatch):
    def require(self, purpose):
        raise MissingExtraError(f"{purpose} needs the 'torch' extra.")

    monkeypatch.setattr(Library, "require", require)


def simplified(file):
    return gl.run(gl.load(file), "inference,simplify").model


def decoder_inputs(batch, seq, past):
    tokens, positions = torch.randint(64, (batch, seq)), torch.arange(past, past + seq)
    cache = [torch.randn(batch, 2, past, 8) for _ in range(4)]
    return tokens, torch.ones(batch, past + seq, dtype=int), positions.repeat(batch, 1), cache


def test_the_decoder_loses_a_quarter_of_its_calls_and_is_called_as_before(tmp_path):
    path = gl.datasets.path("torch_decoder")
    model = simplified(path)
    assert len(calls(model)) <= 0.76 * len(calls(gl.load(path)))
    assert "_assert_tensor_metadata" not in calls(model)
    after = assert_alike(path, model, tmp_path, *decoder_inputs(1, 1, 7))
    assert Counter(calls(gl.load(after))) == Counter(calls(model))


@pytest.mark.full
def test_fixed_sizes_fold_and_are_saved(tmp_path):
    model = gl.datasets.load("torch_decoder")
    batch, seq = model.attributes("input_ids")["shape"]
    shapes = {batch: 2, seq: 3} | {model.attributes(f"past_{n}")["shape"][2]: 4 for n in range(4)}
    fixed = gl.run(model, [gl.passes.SetShapes(shapes), "inference", "simplify"]).model
    assert not {"sym_size", "arange"} & set(calls(fixed))
    after = assert_alike(model.path, fixed, tmp_path, *decoder_inputs(2, 3, 4))
    assert gl.load(after).attributes("attention_mask")["shape"] == (2, 7)


@pytest.mark.parametrize("seed", SEEDS)
def test_random_writes_through_views_run_alike(seed, tmp_path):
    file, x = random_program(seed)
    trace = gl.run(gl.load(file), "inference,simplify")
    assert not [op for op in calls(trace.model) if op.endswith("_")]
    assert_alike(file, trace.model, tmp_path, x)


@pytest.mark.parametrize("seed", SEEDS)
def test_without_the_extra_they_are_left_alone(seed, tmp_path, without_torch):
    file, x = random_program(seed)
    assert_alike(file, simplified(file), tmp_path, x)


def test_only_what_shares_storage_with_a_write_is_left_alone(tmp_path, without_torch):
    def function(_, x):
        y = x.clone()
        before = y.sin()
        y.view(-1)[:5].zero_()
        return before + y.sin() + (x * 1).cos() + x.cos()

    file = exported(function, X)
    trace = gl.run(gl.load(file), "inference,simplify")
    counts = Counter(calls(trace.model))
    assert [counts[op] for op in ("sin", "zero_", "clone", "cos", "mul")] == [2, 1, 1, 1, 0]
    assert "writes_stay" in [getattr(note, "code", "") for step in trace for note in step.notes]
    assert_alike(file, trace.model, tmp_path, X)


def test_a_residual_block_is_made_functional_and_its_norms_fold(tmp_path):
    def function(m, x):
        y = m.norm(m.conv(x))
        y += x
        m.calls.add_(1)
        return m.last(m.up(y.relu_())) * m.calls

    layers = {"conv": nn.Conv2d(4, 4, 3, padding=1, bias=False), "norm": nn.BatchNorm2d(4)}
    layers |= {"up": nn.ConvTranspose2d(4, 6, 2, groups=2), "last": nn.BatchNorm2d(6, affine=False)}
    for norm in (layers["norm"], layers["last"]):
        norm.running_mean.normal_(), norm.running_var.uniform_(0.5, 2)
    x = torch.randn(2, 4, 5, 5)
    file = exported(function, x, sizes=[{0: DYNAMIC}], calls=torch.zeros(()), **layers)
    trace = gl.run(gl.load(file), "inference,simplify")
    assert [step.status for step in trace if step.name == "functionalize"] == ["changed"]
    assert sorted(calls(trace.model)) == ["add", "add", "conv2d", "conv_transpose2d", "mul", "relu"]
    assert "calls.updated" in set(trace.model.roots["name"])
    after = assert_alike(file, trace.model, tmp_path, torch.randn(1, 4, 5, 5), tolerance=1e-5)
    drawn, given = every_node(trace), trace[0].model.graph
    assert drawn.size > given.size  # PyTorch adds a node, and numbers the ops in another order.
    assert all(drawn.op[row] == given.op[row] for row in range(given.size))
    nodes = gl.load(after).nodes
    assert set(nodes["module"][nodes["op"] == "aten.conv2d.default"]) <= {"conv", "norm"}


def test_a_view_survives_the_loss_of_the_copy_that_made_it_possible(tmp_path):
    file = exported(lambda _, x: (x[:, :2] * 1).view(-1).sin(), X)
    model = simplified(file)
    assert "mul" not in calls(model)
    assert_alike(file, model, tmp_path, X)


@pytest.mark.parametrize(
    "function",
    [
        lambda _, x: x.sin().squeeze().view(x.shape[0], 4),
        lambda _, x: x.squeeze(0).sin().reshape(-1, 4).cos(),
        lambda _, x: x[:2].sin().expand(2, 4).cos(),
        lambda _, x: (x[-2:] + torch.zeros(2, 4)).cos(),
    ],
)
def test_an_open_size_may_be_1_though_the_exporter_assumes_more(function, tmp_path):
    file = exported(function, X, sizes=[{0: DYNAMIC}])
    assert_alike(file, simplified(file), tmp_path, X[:1])


def test_what_reads_strides_keeps_them(tmp_path):
    file = exported(lambda _, x: (x[:, :2] * 1).as_strided((2, 2), (2, 1)).sin(), X)
    assert_alike(file, simplified(file), tmp_path, X)


def test_outputs_do_not_come_to_share_storage(tmp_path):
    def function(m, x):
        return x.clone().t(), m.table * 2, x.sin().t(), x.sin()

    path = gl.save(simplified(exported(function, X, table=torch.ones(2))), tmp_path / "after.pt2")
    module, x = torch.export.load(path).module(), X.clone()
    for output in module(x)[:3]:
        output.zero_()
    *_, transposed, sine = outputs = module(x)
    assert torch.equal(x, X) and outputs[1].tolist() == [2, 2]
    assert transposed.data_ptr() != sine.data_ptr()


def test_a_buffer_that_is_returned_is_read_before_its_update(tmp_path):
    def function(m, x):
        old = m.state.clone().view(2, 2)
        m.state.add_(x[0])
        return old

    file = exported(function, X, state=torch.ones(4))
    assert_alike(file, simplified(file), tmp_path, X)


def test_operands_that_promote_are_not_neutral(tmp_path):
    def function(_, x, n):
        idle = (n * 1 + 0).sin()
        return (n * 1.0).neg(), (n / 1).neg(), (x + torch.zeros(4).double()).neg(), idle

    n = torch.arange(4)
    file = exported(function, X, n)
    model = simplified(file)
    assert Counter(calls(model))["mul"] == 1
    assert_alike(file, model, tmp_path, X, n)


@pytest.mark.full
def test_training_keeps_its_statistics_and_its_draws(tmp_path):
    def function(m, x):
        return nn.functional.dropout(m.norm(m.dense(x)), 0.5) + torch.rand(4) - torch.rand(4)

    file = exported(function, X, training=True, dense=nn.Linear(4, 4), norm=nn.BatchNorm1d(4))
    for pipeline in ("cleanup", "simplify"):
        model = gl.run(gl.load(file), pipeline).model
        path = assert_alike(file, model, tmp_path, X, tolerance=1e-6)
        module = torch.export.load(path).module()
        module(X)
        assert module.norm.num_batches_tracked == 1 and module.norm.running_mean.any()


class Branching(nn.Module):
    def __init__(self):
        super().__init__()
        self.dense = nn.Linear(4, 4)

    def forward(self, x, flag, *, options):
        y = torch.cond(
            x.sum() > 0,
            lambda x: self.dense(x) * 2 + torch.arange(4.0).sin(),
            lambda x: x.cos() * 1 + x.cos(),
            (x,),
        )
        start = torch.tensor(0)
        _, z = torch.while_loop(lambda i, z: i < 3, lambda i, z: (i + 1, z * 2 + y), (start, y))
        with torch.no_grad():
            z = (z * 1).sin() * options["scale"]
        with torch.autocast("cpu", dtype=torch.bfloat16):
            narrow = self.dense(z)
        return {"z": z, "narrow": narrow.float(), "nothing": None, "rows": x.shape[0]}


@pytest.fixture(scope="module")
def branching():
    sizes = {"x": {0: DYNAMIC}, "flag": None, "options": {"scale": None}}
    keywords = {"options": {"scale": torch.ones(4)}}
    return saved(torch.export.export(Branching(), (X, True), keywords, dynamic_shapes=sizes))


def test_bodies_are_in_the_tables_and_are_simplified(branching, tmp_path):
    nodes = gl.load(branching).nodes
    functions = set(nodes["function"][nodes["op"] == "aten.cos.default"])
    assert functions == {"cond/false_graph_0"}
    assert "aten.lt.Scalar" in set(nodes["op"][nodes["function"].str.startswith("while_loop/")])
    model = simplified(branching)
    assert Counter(calls(model))["cos"] == 1 and "arange" not in calls(model)
    for x in (X + 1, X[:2] - 1):
        keywords = {"options": {"scale": torch.full([4], 3.0)}}
        assert_alike(branching, model, tmp_path, x, True, keywords=keywords, tolerance=1e-5)


def test_a_branch_that_a_constant_decides_is_inlined(tmp_path):
    def function(_, x, flag):
        return torch.cond(flag, lambda x: (x.sin(), x + 1), lambda x: (x.cos(), x - 1), (x,))

    model = gl.load(exported(function, X, torch.tensor(True)))
    model = gl.run(model, [gl.passes.SetConstants({"inputs_1": False}), "simplify"]).model
    assert sorted(calls(model)) == ["cos", "sub"]
    [(outputs, _)] = behaviour(gl.save(model, tmp_path / "after.pt2"), [X], calls=1)
    torch.testing.assert_close(outputs, (X.cos(), X - 1))


def test_sizes_that_the_data_decides_outlast_their_assertions(tmp_path):
    def function(_, x, count):
        torch._check((n := count.item()) >= 0)
        torch._check(n <= 4)
        return x[:, :n].clone().sum(1), x[x > 0] * 1 + 2

    file = exported(function, X, torch.tensor(2))
    assert "_assert_scalar" in calls(gl.run(gl.load(file), "simplify").model)
    model = simplified(file)
    assert "_assert_scalar" not in calls(model)
    assert_alike(file, model, tmp_path, -X, torch.tensor(3))


def test_chosen_feeds_and_fetches_become_the_interface(tmp_path):
    file = exported(lambda _, x: x.sin().cos().exp().neg().double(), X)
    model = gl.run(gl.load(file, feed="sin", fetch="exp"), "cleanup").model
    assert calls(model) == ["cos", "exp"]
    [(outputs, _)] = behaviour(gl.save(model, tmp_path / "after.pt2"), [X], calls=1)
    torch.testing.assert_close(outputs, (X.cos().exp(),))


def test_formulas_fuse_though_their_numbers_are_attributes(tmp_path):
    def function(_, x):
        x = x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)
        return 0.5 * x * (1 + torch.erf(x / 2**0.5))

    model = gl.run(gl.load(file := exported(function, X)), "fuse").model
    assert calls(model) == ["rms_norm", "gelu"]
    assert_alike(file, model, tmp_path, X, tolerance=1e-6)


FUSED = {
    "gelu": lambda op: gl.ops.Gelu(op.x, op.approximate),
    "layer_norm": lambda op: gl.ops.LayerNorm(op.x, op.scale, op.offset, op.axis, op.epsilon),
    "rms_norm": lambda op: gl.ops.RMSNorm(op.x, op.scale, op.axis, op.epsilon),
    "attention": lambda op: gl.ops.Attention(op.query, op.key, op.value, op.mask, scale=op.scale),
}


def test_fused_ops_are_written_as_they_are_read(tmp_path):
    def function(m, x):
        x = m.rms(m.norm(nn.functional.gelu(x, approximate="tanh")))
        key, mask = x[:, :2], torch.ones(3, 3).tril() > 0
        return nn.functional.scaled_dot_product_attention(
            x, key, key, mask, scale=2, enable_gqa=True
        )

    kinds = gl.ops.Gelu, gl.ops.LayerNorm, gl.ops.RMSNorm, gl.ops.Attention
    rebuild, seen = dict(zip(kinds, FUSED.values(), strict=True)), set()

    @gl.rule(*kinds)
    def negated_twice(op, match):
        """It is built anew."""
        is_new = type(op) not in seen and not seen.add(type(op))
        return gl.ops.Neg(gl.ops.Neg(rebuild[type(op)](op))) if is_new else None

    x = torch.randn(2, 4, 3, 8)
    norms = {"norm": nn.LayerNorm(8, eps=0.1), "rms": nn.RMSNorm((3, 8), elementwise_affine=False)}
    file = exported(function, x, sizes=[{0: DYNAMIC}], **norms)
    model = gl.run(gl.load(file), negated_twice).model
    assert Counter(calls(model))["neg"] == 8
    assert_alike(file, model, tmp_path, x)


def test_an_edit_adds_and_rewrites_ops_by_their_names(tmp_path):
    def edit_it(model):
        edit, (x,) = gl.Edit(model), model.inputs("sin")
        clamped = edit.add("aten.clamp.default", [x], "asked", near="sin", attributes={"max": 0.5})
        edit.replace("sin", edit.add("aten.cos.default", [clamped], "asked", near="sin"), "asked")
        return edit.rewrite("sum_1", "asked", attributes={"dim": [0]})

    model = gl.run(gl.load(exported(lambda _, x: x.sin().sum(1).neg(), X)), edit_it).model
    path = gl.save(model, tmp_path / "after.pt2")
    [(output, _)] = behaviour(path, [X], calls=1)
    torch.testing.assert_close(output, -X.clamp(max=0.5).cos().sum(0))
    assert "float32[4]" in gl.load(path).listing("neg", hops=0)

    for op, attributes in [
        ("aten.cos_.default", {}),
        ("aten.cos.default", {"dim": 1}),
        ("Cos", {}),
    ]:
        with pytest.raises(gl.PassError, match=r"in place|no argument|no op"):
            gl.Edit(model).add(
                op, model.inputs("sum_1"), "asked", near="sin", attributes=attributes
            )
