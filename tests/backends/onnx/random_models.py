"""Seeded ONNX models with nested bodies, captures, hidden names, local functions and dead code."""

import itertools
import random

import numpy as np
from onnx import AttributeProto, TensorProto, helper, numpy_helper

from tests.backends.onnx.models import floats, model_of


def scalar(name, dtype):
    return helper.make_tensor_value_info(name, dtype, [])


class Builder:
    """Every value is a float[2]. `flag` is a bool that each graph and function can read."""

    def __init__(self, seed):
        self.random, self.count, self.functions = random.Random(seed), itertools.count(), []

    def model(self):
        for index in range(self.random.randrange(3)):
            nodes, _, outputs = self.body(
                ["x", "z"], 1, self.random.randint(1, 2), is_function=True
            )
            self.functions.append(
                helper.make_function(
                    "local",
                    f"f{index}",
                    ["x", "z", "flag"],
                    outputs,
                    nodes,
                    [helper.make_opsetid("", 18), helper.make_opsetid("local", 1)],
                    attributes=["slope"],
                )
            )
        nodes, weights, outputs = self.body(["x", "z"], 0, self.random.randint(1, 3))
        inputs = [floats("x"), floats("z"), scalar("flag", TensorProto.BOOL)]
        return model_of(nodes, inputs, map(floats, outputs), weights, self.functions)

    def name(self):
        return f"t{next(self.count)}"

    def body(self, outer, depth, results, *, is_function=False, in_function=False):
        nodes, weights, own = [], [], []
        in_function |= is_function

        def constant(value):
            name = self.name()
            tensor = numpy_helper.from_array(np.asarray(value), name)
            if is_function or self.random.random() < 0.5:
                nodes.append(helper.make_node("Constant", [], [name], value=tensor))
            else:
                weights.append(tensor)
            return name

        def pick():
            if self.random.random() < 0.1:
                return constant(np.float32([self.random.randrange(2), 0.5]))
            return self.random.choice(own[-4:] if own and self.random.random() < 0.7 else outer)

        while len(own) < results or self.random.random() < (0.85 if depth == 0 else 0.65):
            node = self.node(pick, constant, outer + own, depth, in_function)
            if self.random.random() < 0.5:
                node.name = f"n{next(self.count)}"
            nodes.append(node)
            own += node.output
            if not node.attribute and self.random.random() < 0.3:
                twin = [self.name() for _ in node.output]
                nodes.append(helper.make_node(node.op_type, node.input, twin, domain=node.domain))
                own += twin
        return nodes, weights, self.random.sample(own[-results - 2 :], results)

    def node(self, pick, constant, visible, depth, in_function):
        choices = ["Identity"] * 3 + ["Tanh", "Add", "Sub", "Dropout", "LeakyRelu"]
        op = self.random.choice(
            choices + ["If", "If", "Loop"] * (depth < 3) + ["call"] * 2 * bool(self.functions)
        )
        if op in ("Add", "Sub"):
            return helper.make_node(op, [pick(), pick()], [self.name()])
        if op == "Dropout":
            return helper.make_node(op, [pick(), "", constant(False)], [self.name()])
        if op == "LeakyRelu":
            return self.with_slope(
                helper.make_node(op, [pick()], [self.name()]), "alpha", in_function
            )
        if op == "call":
            function = self.random.choice(self.functions)
            flag = self.random.choice(["flag", constant(True)])
            outputs = [self.name() for _ in function.output]
            call = helper.make_node(function.name, [pick(), pick(), flag], outputs, domain="local")
            return self.with_slope(call, "slope", in_function)
        if op == "If":
            count, branches = self.random.randint(1, 2), {}
            for branch in ("then_branch", "else_branch"):
                nodes, weights, outputs = self.body(
                    visible, depth + 1, count, in_function=in_function
                )
                branches[branch] = helper.make_graph(
                    nodes, branch, [], map(floats, outputs), weights
                )
            flag = self.random.choice(["flag", constant(True), constant(False)])
            return helper.make_node(op, [flag], [self.name() for _ in range(count)], **branches)
        if op == "Loop":
            # The state may hide a name of the graph around it.
            state = self.name() if in_function else self.random.choice([self.name(), "x"])
            round_, going, still = self.name(), self.name(), self.name()
            nodes, weights, outputs = self.body(
                [*visible, state], depth + 1, 1, in_function=in_function
            )
            body = helper.make_graph(
                [*nodes, helper.make_node("Identity", [going], [still])],
                "body",
                [scalar(round_, TensorProto.INT64), scalar(going, TensorProto.BOOL), floats(state)],
                [scalar(still, TensorProto.BOOL), floats(outputs[0])],
                weights,
            )
            return helper.make_node(op, [constant(2), "", pick()], [self.name()], body=body)
        return helper.make_node(op, [pick()], [self.name()])

    def with_slope(self, node, name, in_function):
        if in_function:
            node.attribute.add(name=name, ref_attr_name="slope", type=AttributeProto.FLOAT)
        elif self.random.random() < 0.7:
            node.attribute.append(helper.make_attribute(name, self.random.choice([0.25, 0.5])))
        return node


def random_model(seed):
    return Builder(seed).model()
