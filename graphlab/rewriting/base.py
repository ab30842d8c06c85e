"""What a pass is."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, MISSING, dataclass, fields
from os import PathLike, fspath
from typing import ClassVar, TypeAlias

import numpy as np

from graphlab.backends.running.child import MAX_SECONDS
from graphlab.core.columns import Mask
from graphlab.core.editing.apply import Outcome
from graphlab.core.editing.edit import Edit
from graphlab.core.model import Model
from graphlab.core.names import ids_of_rows, select
from graphlab.core.problems import Flaw
from graphlab.core.reasons import Guard, Reason
from graphlab.support.errors import UsageError, did_you_mean
from graphlab.workloads.machine import Machine

Stage: TypeAlias = Callable[[Model], Edit | Outcome]


@dataclass(frozen=True)
class UntilStable:
    """A stage that the runner repeats until it changes nothing."""

    stage: Stage

    def __call__(self, model: Model) -> Edit | Outcome:
        return self.stage(model)


PRESERVED = Guard(
    "preserved",
    "It is a root, or its function must run it.",
    lambda model: model.preserved,
)


@dataclass(frozen=True, repr=False)
class Pass:
    """A transformation. Subclass it as a frozen dataclass, whose fields are the options.

    `propose` returns an `Edit`; the runner applies it and records the step.
    """

    __all__ = ("exact", "guards", "name", "propose", "reasons", "safe")

    name: ClassVar[str]  # By default, the class name in snake case.
    reasons: ClassVar[tuple[Reason, ...]] = ()  # Those for changing a node, for the reference.
    guards: ClassVar[tuple[Guard, ...]] = ()
    exact: ClassVar[bool] = True  # False if outputs can differ by rounding.
    tolerated_flaws: ClassVar[frozenset[Flaw]] = frozenset()

    def __init_subclass__(cls) -> None:
        if "name" not in vars(cls):
            cls.name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", cls.__name__).lower()
        if "__repr__" not in vars(cls):  # Keeps @dataclass from writing its own.
            cls.__repr__ = Pass.__repr__  # type: ignore[method-assign]

    def propose(self, model: Model) -> Edit:
        """Return the edit that this pass would make to the model."""
        raise UsageError(f"{type(self).__name__} needs a method propose(self, model).")

    @property
    def safe(self) -> bool:
        """False if the options allow changes that the pass does not vouch for."""
        return True

    def __repr__(self) -> str:
        """Return the pass as pipeline text, with the options that differ from their defaults."""
        options = ", ".join(
            f"{field.name}={_plain(getattr(self, field.name))!r}"
            for field in sorted(fields(self), key=lambda field: field.kw_only is True)
            if field.default is MISSING
            or _plain(getattr(self, field.name)) != _plain(field.default)
        )
        return f"{self.name}({options})" if options else self.name

    def is_called_for(self, model: Model) -> bool:
        """False if a preset should leave it out for this model, with no step to show for it."""
        return True

    def step_stages(self) -> Iterator[Stage]:
        """Yield the parts of one step. Each sees the model that the one before it left."""
        yield self.propose

    def _require(self, option: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise UsageError(
                f"{self.name}: {option} takes {expected}, not {getattr(self, option)!r}."
            )

    def _check_timeout(self, timeout: object) -> None:
        is_valid = isinstance(timeout, int | float) and 0 < timeout <= MAX_SECONDS
        self._require("timeout", is_valid, "a number of seconds above 0, up to a week")

    def _as_tuple(self, option: str, *item_types: type) -> None:
        """Let an option be given as one item or as any collection of them."""
        value = getattr(self, option)
        if value is not None:
            items = _plain(value)
            items = items if isinstance(items, list) else [items]
            # A bool is an int, so a mask without an index would pass for the ids 0 and 1.
            is_valid = all(isinstance(i, item_types) and not isinstance(i, bool) for i in items)
            self._require(option, is_valid, "a list of names")
            object.__setattr__(self, option, tuple(items))


@dataclass(frozen=True, repr=False)
class GuardedPass(Pass):
    """A pass that picks candidates and lets guards hold some of them back."""

    _: KW_ONLY
    only: Sequence[str | int] | None = None
    """Act on these nodes alone: ids, names, `name@function`, or rows of `model.nodes`."""
    disable: Sequence[str] = ()
    """Guards to switch off. The step is then marked unsafe."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "only", ids_of_rows(self.only))
        self._as_tuple("only", str, int)
        self._require("disable", self.disable is not None, "a list of guards")
        self._as_tuple("disable", str)
        switchable = [guard.name for guard in self.guards if not guard.required]
        for name in self.disable:
            if name not in switchable:
                raise UsageError(
                    f"{self.name} has no guard {name!r} to switch off."
                    f"{did_you_mean(name, switchable)} It has: {', '.join(switchable) or 'none'}."
                )

    @property
    def safe(self) -> bool:
        return not self.disable

    def chosen_nodes(self, model: Model) -> Mask:
        return model.graph.alive if self.only is None else select(model.graph, self.only)

    def is_guard_on(self, guard: Guard) -> bool:
        return guard.name not in self.disable

    def judge_guards(self, model: Model, *guards: Guard) -> dict[Guard, Mask]:
        """Return the verdicts of those of the guards that are on."""
        return {g: g.holds(model) for g in guards if g.holds is not None and self.is_guard_on(g)}

    def screen_candidates(
        self,
        edit: Edit,
        candidates: Mask,
        guards: Sequence[Guard] | Mapping[Guard, Mask] | None = None,
    ) -> Mask:
        """Return the candidates that no guard holds, and record every guard that holds the rest.

        `guards` defaults to all of the pass's. A mapping gives verdicts that are already known.
        """
        nodes = np.flatnonzero(candidates & self.chosen_nodes(edit.model))
        if not nodes.size:
            return np.zeros_like(candidates)
        guards = self.guards if guards is None else guards
        enabled = [guard for guard in guards if self.is_guard_on(guard)]
        held_by = np.zeros(len(nodes), np.int64)
        for bit, guard in enumerate(enabled):
            if isinstance(guards, Mapping):
                held_by |= guards[guard][nodes].astype(np.int64) << bit
            elif guard.holds is not None:
                held_by |= guard.holds(edit.model)[nodes].astype(np.int64) << bit
        for combination in np.unique(held_by[held_by != 0]).tolist():
            holding = [guard for bit, guard in enumerate(enabled) if combination >> bit & 1]
            edit.keep(edit.model.graph.mask(nodes[held_by == combination]), *holding)
        return edit.model.graph.mask(nodes[held_by == 0])


def _plain(value: object) -> object:
    """Return a value as the literals that pipeline text is made of."""
    if isinstance(value, Mapping):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Machine):
        return _plain(value.arguments())
    if isinstance(value, PathLike):
        return fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    if isinstance(value, set | frozenset):
        return sorted(map(_plain, value), key=repr)
    return list(map(_plain, value)) if isinstance(value, list | tuple | range) else value
