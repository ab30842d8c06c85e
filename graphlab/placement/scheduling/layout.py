"""Where a model's nodes run on a machine, which may lack a device or a kernel that they ask for."""

from typing import NamedTuple

import numpy as np

from graphlab.backends.tensorflow.kernels import cpu_only_ops
from graphlab.core.columns import Ids, Mask
from graphlab.core.devices import Device
from graphlab.core.model import Model
from graphlab.workloads.machine import Hardware, Machine
from graphlab.workloads.placer import host_of, place


class Layout(NamedTuple):
    """Columns by node id."""

    hardware: Hardware
    device: Ids
    group: Ids  # Nodes of one group share a device.
    needs_cpu: Mask  # It has no GPU kernel, or its group holds such a node.
    is_displaced: Mask  # It asks for a device that the machine does not list.


def lay_out(model: Model, machine: Machine, hardware: Hardware | None = None) -> Layout:
    """Place as TensorFlow does with soft placement. Pass `hardware` to keep its numbering."""
    placed = place(model, machine.devices[0])
    asked = list(map(Device.parse, placed.device.values))
    hardware = hardware or machine.hardware(asked)
    device = np.array(_stand_ins(asked, hardware))[placed.assigned]
    is_listed = np.array([name in machine.devices for name in placed.device.values])

    on_cpu = needs_cpu(model, placed.group)
    device = np.where(on_cpu & ~hardware.is_cpu[device], hardware.cpu[device], device)
    return Layout(hardware, device, placed.group, on_cpu, ~is_listed[placed.assigned])


def needs_cpu(model: Model, group: Ids) -> Mask:
    """Select the groups that hold an op without a GPU kernel. Only TensorFlow's are known."""
    graph, ops = model.graph, cpu_only_ops() if model.format == "tensorflow" else frozenset()
    return graph.mask(group[graph.op.where(ops.__contains__) & graph.ops])[group]


def _stand_ins(asked: list[Device], hardware: Hardware) -> list[int]:
    """Choose the device itself, or the first of its type on its host, or that host's CPU."""
    codes = {Device.parse(name): code for code, name in enumerate(hardware.names)}
    first = {(host_of(device), device.type): code for device, code in reversed(codes.items())}

    def stand_in(device: Device) -> int:
        host = host_of(device)
        return codes.get(device, first.get((host, device.type), first[host, "CPU"]))

    return list(map(stand_in, asked))
