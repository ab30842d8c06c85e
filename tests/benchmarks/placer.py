"""PlaceDevices on the corpus's training graphs, in simulation: estimated milliseconds a run."""

import sys

import numpy as np

import graphlab as gl
from graphlab.core.walks import topological_rank
from graphlab.placement.constraints import find_constraints
from graphlab.placement.simulation import simulate
from tests import corpus
from tests.benchmarks.__main__ import markdown

GRAPHS = [
    "graphdef/a3c-pong-parameter-server.pbtxt",
    "graphdef/taxi-estimator-train.pbtxt",
    "metagraph/bert-train-17k.meta",
    "metagraph/dynamic-rnn-backprop.meta",
    "metagraph/horovod-mnist.meta",
    "metagraph/inception-v3-11k.meta",
    "metagraph/nmt-train-tfdata.meta",
    "metagraph/resnet101-train-12k.meta",
    "metagraph/tflearn-2016.meta",
    "metagraph/vdcnn-many-control-edges.meta",
]
BATCH = 32


def batch_shapes(model):
    """Give each input whose first size alone is open a batch."""
    feeds = model.roots.query("role == 'feed'")
    known = {
        name: model.types(gl.Tensor(node)).numbers
        for name, node in zip(feeds["name"], feeds["id"], strict=True)
    }
    return {
        name: (BATCH, *sizes[1:])
        for name, sizes in known.items()
        if sizes and sizes[0] is None and None not in sizes[1:]
    }


def earliest_finish(run):
    """Plain list scheduling under the placer's constraints, written apart from the placer."""
    scenario = run.scenario
    tasks, hardware, group = scenario.tasks, scenario.hardware, scenario.placed.group
    constraints, links = find_constraints(scenario, None, False), tasks.links
    home, assigned = run.simulated.device, scenario.placed.assigned
    size = np.r_[tasks.tensors.known_sizes(), 0][links.tensor]
    seconds = [tasks.work.on(hardware, device) for device in range(len(hardware.names))]
    inputs = [[] for _ in range(len(tasks))]
    for src, dst, sent in zip(links.src, links.dst, size, strict=True):
        inputs[dst].append((src, sent))
    device, end, free_at, chosen = home.copy(), np.zeros(len(tasks)), [0.0] * len(seconds), {}
    can_move, listed = (
        ~constraints.is_fixed & ~constraints.needs_cpu,
        np.flatnonzero(hardware.is_listed),
    )

    def finish(task, on):
        arrivals = [
            end[src] + (hardware.latency[at, on] + sent / hardware.bandwidth[at, on]) * (at != on)
            for src, sent in inputs[task]
            for at in [device[src]]
        ]
        return max([free_at[on], *arrivals]) + seconds[on][task]

    for task in np.argsort(topological_rank(len(tasks), links.src, links.dst)):
        if (node := tasks.anchor[task]) >= 0 and can_move[node]:
            if group[node] not in chosen:
                chosen[group[node]] = min(listed, key=lambda on, task=task: finish(task, on))
            device[task] = chosen[group[node]]
        end[task] = free_at[device[task]] = finish(task, device[task])
    assigned = np.array([chosen.get(own, at) for own, at in zip(group, assigned, strict=True)])
    return simulate(tasks, hardware, assigned).seconds


def rows():
    found = []
    for name in GRAPHS if corpus.IS_PRESENT else ():
        model = gl.load(corpus.FOLDER / name)
        shapes = batch_shapes(model)
        for count in (2, 4):
            machine = gl.Machine([f"/gpu:{index}" for index in range(count)])
            own = gl.schedule(model, machine, shapes=shapes)
            placed = gl.run(model, gl.passes.PlaceDevices(machine, shapes=shapes)).model
            best, plain = gl.schedule(placed, machine, shapes=shapes), earliest_finish(own)
            found.append(
                {
                    "graph": name.split("/")[1].split(".")[0],
                    "GPUs": count,
                    "nodes": len(own),
                    "unknown times": own.attrs["basis"]["unknown"],
                    "file": own.seconds * 1e3,
                    "earliest finish": plain * 1e3,
                    "PlaceDevices": best.seconds * 1e3,
                    "over the bound": best.seconds / best.lower_bound,
                    "behind": "yes" if best.seconds > min(own.seconds, plain) else "no",
                }
            )
            print(found[-1], file=sys.stderr, flush=True)
    return found


if __name__ == "__main__":
    print(markdown(rows()))
