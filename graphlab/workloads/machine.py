"""`Machine`: devices, and the links between them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from collections.abc import Set as AbstractSet
from dataclasses import KW_ONLY, dataclass, fields, replace
from html import escape
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd

from graphlab.core.columns import NONE, Floats, Ids, Labels, Mask
from graphlab.core.devices import Device
from graphlab.core.model import Model
from graphlab.support.errors import LimitError, UsageError, did_you_mean, listing
from graphlab.workloads.placer import (
    DEFAULT_DEVICE,
    NOT_LISTED,
    Placed,
    complete,
    find_default_device,
    host_of,
    place_around,
)

ByDevice: TypeAlias = float | Mapping[str, float] | None

MOST_DEVICES = 1024
_LEAST_FIGURE, MOST_FIGURE = 1e-30, 1e30  # Between these, no simulated time overflows.

_ASSUMED = {  # For a CPU, and for any other device.
    "speed": (1.0, 1.0),
    "memory": (math.inf, math.inf),
    "flops": (1e11, 1e13),
    "memory_bandwidth": (2e10, 5e11),
    "copy_bandwidth": (3e9, math.inf),  # About gRPC on one core.
}
_ASSUMED_LINKS = {  # About PCIe within a host, and 10 Gbit Ethernet between hosts.
    "bandwidth": 1e10,
    "latency": 1e-5,
    "network_bandwidth": 1.25e9,
    "network_latency": 1e-4,
}
_UNITS = {
    "speed": "a factor",
    "memory": "bytes",
    "flops": "FLOP/s",
    "memory_bandwidth": "bytes a second",
    "copy_bandwidth": "bytes a second",
    "bandwidth": "bytes a second",
    "latency": "seconds",
}


@dataclass(frozen=True, eq=False)
class Hardware:
    """Columns by device: the machine's own, then the CPUs of hosts for which it lists none."""

    names: tuple[str, ...]
    is_listed: Mask
    is_cpu: Mask
    cpu: Ids  # A CPU on the same host.
    speed: Floats
    flops: Floats
    memory_bandwidth: Floats
    copy_bandwidth: Floats
    memory: Floats
    bandwidth: Floats  # By sender and receiver, like `latency`.
    latency: Floats
    client: int  # The CPU through which feeds enter and fetches leave, or NONE if it is unlisted.


@dataclass(frozen=True, repr=False)
class Machine:
    """Devices, and the links between them. Whatever is left out is assumed, and shown as such.

    The last five arguments take one number, or a dict by device name or type, as `{"GPU": 16e9}`.

    Args:
        devices: Names. Nodes that ask for no device run on the first.
        bandwidth: Bytes a second from one device to another.
        latency: Seconds that each transfer takes on top.
        network_bandwidth: In place of `bandwidth`, between hosts: different jobs or tasks.
        network_latency: In place of `latency`, between hosts.
        speed: Divides every node's time, whether given or estimated.
        memory: Bytes. There is no limit by default.
        flops: FLOP/s, for estimated times.
        memory_bandwidth: Bytes a second, for estimated times.
        copy_bandwidth: Bytes a second at which a device copies to and from other hosts, between its
            nodes, as a server with one thread does. With `inf` that is done in the background.
    """

    __all__ = (
        "assumptions",
        "bandwidth",
        "copy_bandwidth",
        "devices",
        "flops",
        "latency",
        "memory",
        "memory_bandwidth",
        "network_bandwidth",
        "network_latency",
        "of",
        "speed",
        "table",
    )

    devices: Sequence[str]
    bandwidth: float | None = None
    latency: float | None = None
    _: KW_ONLY
    network_bandwidth: float | None = None
    network_latency: float | None = None
    speed: ByDevice = None
    memory: ByDevice = None
    flops: ByDevice = None
    memory_bandwidth: ByDevice = None
    copy_bandwidth: ByDevice = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "devices", _complete_names(self.devices))
        for option in (*_ASSUMED_LINKS, *_ASSUMED):
            given = getattr(self, option)
            if isinstance(given, Mapping) and option in _ASSUMED:
                checked = {self._key(option, k): _number(option, v) for k, v in given.items()}
                if len(checked) < len(given):
                    raise UsageError(f"{option} names one device or type twice: {given!r:.200}.")
                object.__setattr__(self, option, checked)
            elif given is not None:
                object.__setattr__(self, option, _number(option, given))

    @classmethod
    def of(cls, model: Model, default_device: str | None = None, **options: Any) -> Machine:
        """Return a machine with the devices that a model names. `options` are those of `Machine`.

        Nodes that name none go to `default_device`: the CPU of the host with the most nodes.
        """
        if not isinstance(model, Model):
            raise UsageError(f"Machine.of takes a model, not a {type(model).__name__}.")
        given = DEFAULT_DEVICE if default_device is None else default_device
        default = find_default_device(model, given)
        device = place_around(model, default).device
        used = sorted(device.values[code] for code in np.unique(device.codes[model.graph.ops]))
        return cls(list(dict.fromkeys([str(default), *used])), **options)

    @property
    def table(self) -> pd.DataFrame:
        """The figures in force for each device, given or assumed."""
        devices = list(map(Device.parse, self.devices))
        columns = {option: self._by_device(option, devices) for option in _ASSUMED}
        return pd.DataFrame(columns, index=pd.Index(self.devices, name="device"))

    @property
    def assumptions(self) -> list[str]:
        """A sentence for each figure that was not given."""
        devices = list(map(Device.parse, self.devices))
        hosts = len(set(map(host_of, devices)))
        has_local_links = len(devices) > hosts or (
            hosts > 1 and any(d.type != "CPU" for d in devices)
        )
        links = ["bandwidth", "latency"] if has_local_links else []
        if hosts > 1:
            links += ["network_bandwidth", "network_latency"]
        sentences = [
            f"{option} is taken as {_figure(option, self._link(option))}."
            for option in links
            if self._given_link(option) is None
        ]
        for option in ("flops", "memory_bandwidth", "memory"):
            left_out = [device for device in devices if self._given(option, device) is None]
            by_type = {device.type: _assumed(option, device) for device in left_out}
            if option == "memory" and by_type:
                sentences.append(
                    f"memory is taken as unlimited on a {' or '.join(map(str, by_type))}."
                )
            elif by_type:
                figures = [f"{_figure(option, n)} on a {kind}" for kind, n in by_type.items()]
                sentences.append(f"{option} is taken as {', '.join(figures)}.")
        cpus = [device for device in devices if device.type == "CPU"]
        if hosts > 1 and any(self._given("copy_bandwidth", cpu) is None for cpu in cpus):
            figure = _figure("copy_bandwidth", _assumed("copy_bandwidth", cpus[0]))
            sentences.append(f"copy_bandwidth is taken as {figure} on a CPU, between its nodes.")
        return sentences

    def __repr__(self) -> str:
        arguments = self.arguments()
        options = "".join(f", {k}={v!r}" for k, v in arguments.items() if k != "devices")
        return f"Machine({list(self.devices)!r}{options})"

    def __hash__(self) -> int:
        return hash(self.devices)

    def _repr_html_(self) -> str:
        assumed = "".join(f"<li>{escape(sentence)}</li>" for sentence in self.assumptions)
        table = self.table.to_html(float_format="{:.3g}".format, max_rows=20)
        return f"<div><code>{escape(repr(self))}</code>{table}<ul>{assumed}</ul></div>"

    def arguments(self) -> dict[str, object]:
        """Return the literals that stand for the machine in pipeline text."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return {option: value for option, value in given.items() if value is not None}

    def place(self, model: Model, hardware: Hardware | None = None) -> tuple[Placed, Hardware]:
        """Place as with soft placement. The codes index the hardware, which may be given."""
        placed = place_around(model, Device.parse(self.devices[0]))
        asked = list(map(Device.parse, placed.device.values))
        hardware = hardware or self._hardware(asked)
        codes = np.array(_stand_ins(asked, hardware), np.int32)
        is_listed = placed.device.where(set(self.devices).__contains__)
        # A node that needs a CPU did not ask for it, so an unlisted one is no stand-in.
        is_local_cpu = placed.needs_cpu & (codes[placed.device.codes] == hardware.cpu[0])
        return replace(
            placed,
            device=Labels(codes[placed.device.codes], hardware.names),
            assigned=codes[placed.assigned],
            host=hardware.client,
            why=np.where(is_listed | is_local_cpu, placed.why, NOT_LISTED),
        ), hardware

    def _hardware(self, other_hosts: Iterable[Device]) -> Hardware:
        """Return the machine as arrays. Every host has a CPU, whether or not it is listed."""
        devices = list(map(Device.parse, self.devices))
        cpu_of: dict[Device, int] = {}
        for code, device in enumerate(devices):
            if device.type == "CPU":
                cpu_of.setdefault(host_of(device), code)
        for host in map(host_of, [*devices, *other_hosts]):
            if cpu_of.setdefault(host, len(devices)) == len(devices):
                devices.append(host)
        if len(devices) > 2 * MOST_DEVICES:
            raise LimitError(f"The model names more hosts than the limit of {MOST_DEVICES:,}.")
        cpu = np.array([cpu_of[host_of(device)] for device in devices])
        is_local = cpu[:, None] == cpu
        return Hardware(
            names=tuple(map(str, devices)),
            is_listed=np.arange(len(devices)) < len(self.devices),
            is_cpu=np.array([device.type == "CPU" for device in devices]),
            cpu=cpu,
            bandwidth=np.where(is_local, self._link("bandwidth"), self._link("network_bandwidth")),
            latency=np.where(is_local, self._link("latency"), self._link("network_latency")),
            client=int(cpu[0]) if cpu[0] < len(self.devices) else NONE,
            **{option: self._by_device(option, devices) for option in _ASSUMED},
        )

    def _given_link(self, option: str) -> float | None:
        given: float | None = getattr(self, option)
        return getattr(self, option.removeprefix("network_")) if given is None else given

    def _link(self, option: str) -> float:
        given = self._given_link(option)
        return _ASSUMED_LINKS[option] if given is None else given

    def _given(self, option: str, device: Device) -> float | None:
        given: ByDevice = getattr(self, option)
        if isinstance(given, Mapping):
            return given.get(str(device), given.get(str(device.type)))
        return given

    def _by_device(self, option: str, devices: Sequence[Device]) -> Floats:
        return np.array([self._given(option, d) or _assumed(option, d) for d in devices])

    def _key(self, option: str, key: object) -> str:
        types = {"CPU", *(Device.parse(name).type for name in self.devices)}
        if isinstance(key, str) and key.upper() in types:
            return key.upper()
        if isinstance(key, str) and ":" in key and full_name(key, self.devices[0]) in self.devices:
            return full_name(key, self.devices[0])
        raise UsageError(
            f"{option} names {key!r}, which is no device or device type of the machine. "
            f"It has {listing(self.devices)}."
        )


def as_machine(given: object) -> Machine:
    """Also take what pipeline text can hold: a list of devices, or a dict of arguments."""
    if isinstance(given, Machine):
        return given
    if isinstance(given, list | tuple):
        return Machine(given)
    if not isinstance(given, Mapping) or "devices" not in given:
        raise UsageError(
            "machine takes a gl.Machine, a list of devices, or a dict such as "
            f"{{'devices': ['/gpu:0', '/gpu:1'], 'bandwidth': 1e10}}, not {given!r:.100}."
        )
    options = [field.name for field in fields(Machine)]
    for option in given.keys() - options:
        raise UsageError(
            f"A machine has no {option!r}.{did_you_mean(str(option), options)} "
            f"It has: {', '.join(options)}."
        )
    return Machine(**given)


def machine_for(model: Model, given: object) -> Machine:
    """Return the machine that was given, or else the one that the model names."""
    return Machine.of(model) if given is None else as_machine(given)


def _stand_ins(asked: list[Device], hardware: Hardware) -> list[int]:
    """Choose the device itself, or the first of its type on its host, or that host's CPU."""
    codes = {Device.parse(name): code for code, name in enumerate(hardware.names)}
    first = {(host_of(device), device.type): code for device, code in reversed(codes.items())}

    def stand_in(device: Device) -> int:
        host = host_of(device)
        return codes.get(device, first.get((host, device.type), first[host, "CPU"]))

    return list(map(stand_in, asked))


def full_name(name: str, first: str) -> str:
    """Complete a name as on the host of the machine's first device."""
    return str(complete(Device.parse(name), host_of(Device.parse(first))))


def _complete_names(given: Any) -> tuple[str, ...]:
    # A set will not do: the first device is the default.
    is_ordered = np.iterable(given) and not isinstance(given, str | Mapping | AbstractSet)
    names = list(given) if is_ordered else []
    if not names or not all(isinstance(name, str) and name.strip("/") for name in names):
        raise UsageError(
            f"A machine takes a list of devices, such as ['/gpu:0', '/gpu:1'], not {given!r:.100}."
        )
    if len(names) > MOST_DEVICES:
        raise LimitError(f"{len(names):,} devices are past the limit of {MOST_DEVICES:,}.")
    first = full_name(names[0], DEFAULT_DEVICE)
    full = tuple(full_name(name, first) for name in names)
    name, count = Counter(full).most_common(1)[0]
    if count > 1:
        raise UsageError(f"The machine lists {name} {count} times. Give each device once.")
    return full


def _number(option: str, value: object) -> float:
    number: Any = value if isinstance(value, Real) and not isinstance(value, bool) else math.nan
    if option.endswith("latency"):
        is_valid, expected = 0 <= number < math.inf, "a finite number of 0 or more"
    elif option == "speed":
        is_valid, expected = 0 < number < math.inf, "a finite number above 0"
    else:
        is_valid, expected = number > 0, "a number above 0"
    if not is_valid:
        raise UsageError(f"{option} takes {_unit(option)}: {expected}, not {value!r:.100}.")
    if 0 < number < _LEAST_FIGURE or MOST_FIGURE < number < math.inf:
        raise UsageError(
            f"{option} takes from {_LEAST_FIGURE} to {MOST_FIGURE}, not {value!r:.100}."
        )
    return float(number)


def _unit(option: str) -> str:
    return _UNITS[option.removeprefix("network_")]


def _figure(option: str, value: float) -> str:
    if _unit(option) == "seconds":
        return f"{value * 1e6:,g} µs"
    return f"{value / 1e9:,g} {'GFLOP/s' if option == 'flops' else 'GB/s'}"


def _assumed(option: str, device: Device) -> float:
    on_cpu, on_others = _ASSUMED[option]
    return on_cpu if device.type == "CPU" else on_others
