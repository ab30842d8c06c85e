"""Seeded random TensorFlow graphs whose results do not depend on scheduling.

They mix identities, control edges, two devices, nested conds, and variables. Plain writes and
reads form one chain. Writes inside branches only add, so that losing one shows in any order.
"""

import random
from dataclasses import dataclass

from tests import graphs

INITIALIZE = "init"
STATE = "count"
_PREAMBLE = """
    x = Placeholder(shape=()); w = Placeholder(shape=()); one = Const(value=1.0)
    p = Placeholder(dtype="bool", shape=()); q = Placeholder(dtype="bool", shape=())
    v = VarHandleOp(shared_name="v"); counter = VariableV2()
    set_v = AssignVariableOp(v, one); set_counter = Assign(counter, one)
    init = NoOp(^set_v, ^set_counter); count = Neg(counter)
"""


@dataclass
class RandomGraph:
    text: str
    fetch: list

    def model(self, **options):
        return graphs.model(self.text, fetch=[*self.fetch, INITIALIZE, STATE], **options)


def random_graph(seed, size=40, *, hazards=True, chained_switches=True):
    """Without `hazards`, leave out the shapes on which Grappler's pruner is unsound.

    Without `chained_switches`, no Switch reads its data straight from another.
    """
    return _Builder(random.Random(seed), hazards, chained_switches).build(size)


class _Builder:
    def __init__(self, rng, hazards, chained_switches):
        self.rng, self.hazards, self.chained_switches = rng, hazards, chained_switches
        self.lines = [_PREAMBLE]
        # By tensor or node: the branches that must be taken for it to be alive.
        self.values = dict.fromkeys(["x", "w", "one"], frozenset())
        self.nodes = dict(self.values)
        self.last_access = None

    def build(self, size):
        makers = [self.forward] * 4 + [self.arithmetic] * 3 + [self.no_op, self.constant]
        makers += [self.cond, self.access, self.count, self.twin, self.bundle]
        for _ in range(size):
            self.rng.choice(makers)()
        alive = [name for name, branches in self.values.items() if not branches]
        chosen = self.rng.sample(alive, min(len(alive), 4))
        waits = [f"^{self.last_access}"] if self.last_access else []
        sums = self.add("AddN", chosen, controls=waits, options=f"N={len(chosen)}")
        last = self.add("Neg", [alive[-1]], controls=[])
        return RandomGraph("\n".join(self.lines), [sums, last])

    def pick(self, within=None):
        fitting = [name for name, b in self.values.items() if within is None or b <= within]
        return self.rng.choice(fitting[-6:] if self.rng.random() < 0.7 else fitting)

    def add(self, op, inputs, *, controls=None, options="", ports=1, within=None, device=None):
        branches = frozenset().union(*(self.values.get(name, ()) for name in inputs))
        if controls is None:
            fitting = [n for n, b in self.nodes.items() if within is None or b <= within]
            count = min(len(fitting), self.rng.choice([0, 0, 0, 1, 1, 2, 3]))
            controls = [f"^{name}" for name in self.rng.sample(fitting[-10:], count)]
        branches = branches.union(*(self.nodes[name[1:]] for name in controls))
        name = f"n{len(self.lines)}"
        device = self.rng.choice(["", "", "", " @/cpu:0", " @/cpu:1"]) if device is None else device
        arguments = ", ".join([*inputs, *controls, *([options] if options else [])])
        self.lines.append(f"{name} = {op}({arguments}){device}")
        self.nodes[name] = branches
        for port in range(ports):
            self.values[f"{name}:{port}" if port else name] = branches
        return name

    def forward(self, value=None, within=frozenset()):
        value = value or self.pick(within)
        ops = ["Identity"] * 3
        if self.hazards or not within:
            ops += ["StopGradient", "AddN"]
        return self.add(self.rng.choice(ops), [value], within=within)

    def arithmetic(self, value=None, within=frozenset()):
        op = self.rng.choice(["AddV2", "Sub", "Maximum", "Neg"])
        first, second = value or self.pick(within), self.pick(within)
        inputs = [first] if op == "Neg" else [first, second]
        return self.add(op, inputs, within=within)

    def constant(self):
        self.add("Const", [], options=f"value={self.rng.choice([1.0, 2.0])}", within=frozenset())

    def no_op(self, within=frozenset()):
        return self.add("NoOp", [], ports=0, within=within)

    def twin(self):
        a, b = self.pick(frozenset()), self.pick(frozenset())
        op = self.rng.choice(["AddV2", "Sub"])
        for inputs in ([a, b], self.rng.choice([[a, b], [b, a]])):
            self.add(op, inputs, controls=[], device="")

    def bundle(self):
        if self.hazards:
            inputs = [self.pick(frozenset()) for _ in range(3)]
            self.add("IdentityN", inputs, ports=3, within=frozenset())

    def access(self):
        waits = [f"^{self.last_access}"] if self.last_access else []
        if self.rng.random() < 0.5:
            node = self.add("ReadVariableOp", ["v"], controls=waits, device="")
        else:
            value = self.pick(frozenset())
            node = self.add("AssignVariableOp", ["v", value], controls=waits, ports=0, device="")
        self.last_access = self.add("NoOp", [], controls=[f"^{node}"], ports=0)

    def count(self, within=frozenset()):
        inputs, options = ["counter", "one"], "use_locking=True"
        return self.add("AssignAdd", inputs, options=options, ports=0, within=within, device="")

    def cond(self, value=None, within=frozenset()):
        is_from_switch = value is not None and value.partition(":")[0] not in self.nodes
        if is_from_switch and not self.chained_switches:
            value = self.arithmetic(value, within)
        flag = self.rng.choice(["p", "q"])
        predicate = self.add("Identity", [flag], controls=[], options='T="bool"', ports=0)
        switch = self.add("Switch", [value or self.pick(within), predicate], controls=[], ports=0)
        del self.nodes[switch]
        ends = []
        for port in (0, 1):
            branch, end = within | {(switch, port)}, f"{switch}:{port}"
            self.values[end] = branch
            for _ in range(self.rng.randint(0, 4)):
                self.rng.choice([self.no_op, self.count])(branch)
                makers = [self.forward] * 4 + [self.arithmetic] * 2
                if not within:
                    makers.append(self.cond)
                end = self.rng.choice(makers)(end, branch)
            ends.append(end)
        merge = self.add("Merge", ends, controls=[])
        self.nodes[merge] = self.values[merge] = within
        return merge
