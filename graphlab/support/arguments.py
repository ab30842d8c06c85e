"""Clear errors for arguments of the wrong kind, such as a trace in place of a model."""

import inspect
from collections.abc import Callable
from functools import wraps
from numbers import Integral
from typing import Any, Literal, TypeVar, cast

from graphlab.support.errors import UsageError
from graphlab.support.progress import showing

Function = TypeVar("Function", bound=Callable[..., Any])

_WANTED = {
    "Model": "a model, such as gl.load(path) or trace.model",
    "Trace": "a trace, such as gl.run(model)",
}


def takes(class_name: Literal["Model", "Trace"]) -> Callable[[Function], Function]:
    """Check a public function's first argument, and show its progress if it is slow.

    Classes go by name, since they are in higher layers.
    """

    def decorate(function: Function) -> Function:
        first = next(iter(inspect.signature(function).parameters))

        @wraps(function)
        def checked(*arguments: Any, **options: Any) -> Any:
            given = type(arguments[0] if arguments else options.get(first)).__name__
            if given != class_name:
                raise UsageError(f"{function.__name__} takes {_WANTED[class_name]}, not a {given}.")
            with showing(function.__name__):
                return function(*arguments, **options)

        return cast(Function, checked)

    return decorate


def whole_number(option: str, value: object, *, least: int = 1) -> int:
    """Check a count. One that was read from a table is a numpy integer."""
    if not isinstance(value, Integral) or int(value) < least:
        raise UsageError(f"{option} takes a whole number of at least {least}, not {value!r}.")
    return int(value)
