"""Exporting small modules, and comparing saved programs in PyTorch itself."""

import io
import logging
import random
import warnings

import pytest

import graphlab as gl

torch = pytest.importorskip("torch")
nn = torch.nn
logging.getLogger("torch.__trace").disabled = True  # pytest would capture thousands of lines.


class Module(nn.Module):
    """A function of the module and its inputs, with these submodules and buffers."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if isinstance(member, nn.Module | nn.Parameter):
                setattr(self, name, member)
            else:
                self.register_buffer(name, member)

    def forward(self, *inputs):
        return self.function(self, *inputs)


def exported(function, *inputs, sizes=None, training=False, **members):
    """Return the bytes of a .pt2 file. `sizes` has the dynamic axes of each input."""
    module = Module(function, **members).train(training)
    copies = tuple(map(_copy, inputs))
    program = torch.export.export(module, copies, dynamic_shapes=sizes and (tuple(sizes),))
    return saved(program)


def saved(program):
    torch.export.save(program, data := io.BytesIO())
    return data.getvalue()


def _copy(value):
    return value.clone() if isinstance(value, torch.Tensor) else value


def behaviour(file, inputs, keywords=None, calls=2):
    """Return all that a caller can see: each call's outputs, and its inputs afterwards.

    The caller writes to the outputs, so one that shares storage with anything else shows.
    """
    with warnings.catch_warnings(action="ignore"):
        module = torch.export.load(io.BytesIO(file) if isinstance(file, bytes) else file).module()
    seen, trees = [], torch.utils._pytree
    for number in range(calls):
        torch.manual_seed(number)
        given = trees.tree_map(_copy, tuple(inputs))
        with torch.no_grad():
            outputs = module(*given, **(keywords or {}))
        seen.append(trees.tree_map(_copy, (outputs, given)))
    return seen


def assert_alike(before, model, folder, *inputs, keywords=None, tolerance=0.0):
    """Save the model, and check that it behaves as the file `before` does. Returns its path."""
    path = gl.save(model, folder / "after.pt2")
    expected, found = (behaviour(file, inputs, keywords) for file in (before, path))
    torch.testing.assert_close(found, expected, rtol=tolerance, atol=tolerance, equal_nan=True)
    return path


def calls(model):
    """List the ops, without their namespace and overload."""
    nodes = model.nodes
    return [op.split(".")[1] for op in nodes["op"][nodes["kind"] == "op"]]


_VIEWS = (
    lambda x: x[:],
    lambda x: x.t(),
    lambda x: x.t().t(),
    lambda x: x.view(x.shape),
    lambda x: x.reshape(-1).reshape(4, 4),
    lambda x: x.unsqueeze(0).squeeze(0),
    lambda x: x.to(torch.float32),
    lambda x: x.contiguous(),
    lambda x: x.contiguous().view(2, 8).view(4, 4),
    lambda x: x.detach(),
    lambda x: nn.functional.dropout(x, 0.5, False),
)
_COPIES = (
    lambda x: x.clone(),
    lambda x: x * 1,
    lambda x: x + 0,
    lambda x: x + 1,
    lambda x: x.sin(),
    lambda x: torch.cat([x]),
    lambda x: x.double().float(),
    lambda x: x[:1].expand(4, 4).clone(),
    lambda x: (x[:, :2] * 1).reshape(-1).repeat(2).view(4, 4),
    lambda x: torch.ones(4, 4) + torch.arange(4),
)
_WRITES = (
    lambda x, y: x.add_(1),
    lambda x, y: x.relu_(),
    lambda x, y: x[0].mul_(2),
    lambda x, y: x[:, 1:3].zero_(),
    lambda x, y: x.t()[1].copy_(y[2] * 3),
    lambda x, y: x.reshape(-1)[3:9].sub_(2),
    lambda x, y: x.chunk(2)[1].neg_(),
    lambda x, y: x.__setitem__((1, 2), 5.0),
)


def random_program(seed, steps=14):
    """Views, copies and repeats of a 4 by 4 input and two buffers, with writes through them."""

    def function(module, x):
        rng, values = random.Random(seed), [x, module.state, module.table]
        done = []
        for _ in range(steps):
            first, second = rng.choice(values[-5:]), rng.choice(values)
            kind = rng.choices(["view", "copy", "sum", "write", "again"], [4, 4, 2, 3, 2])[0]
            if kind == "write":
                rng.choice(_WRITES)(first, second)
            elif kind == "sum":
                values.append(first + second)
            else:
                step = rng.choice(_VIEWS if kind == "view" else _COPIES), first
                step = rng.choice(done) if kind == "again" and done else step
                done.append(step)
                values.append(step[0](step[1]))
        return *(value * 2 for value in rng.sample(values, 3)), values[-1] + values[-2]

    generator = torch.Generator().manual_seed(seed)
    x, state, table = torch.randn(3, 4, 4, generator=generator).unbind()
    return exported(function, x, state=state.clone(), table=table.clone()), x.clone()
