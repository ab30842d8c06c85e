"""The user's own passes, from Python files that they name."""

import runpy
from pathlib import Path

from graphlab.passes import Pass
from graphlab.support.errors import UsageError

_files: dict[type[Pass], Path] = {}  # Also keeps the classes, which pipeline text finds weakly.


def load_plugin(path: Path) -> None:
    """Run a file, so that pipeline text knows the passes and rules that it defines.

    They belong to no importable module, so a sweep sends its workers their code.
    """
    try:
        names = runpy.run_path(str(path), run_name=f"graphlab_plugin_{len(_files)}")
    except (Exception, SystemExit) as error:
        raise UsageError(
            f"Cannot load the plugin {path}: {type(error).__name__}: {error}"
        ) from error
    classes = [value for value in names.values() if isinstance(value, type)]
    own = [c for c in classes if issubclass(c, Pass) and not c.__module__.startswith("graphlab.")]
    if not own:
        raise UsageError(f"The plugin {path} defines no pass. Write a gl.Pass class or a @gl.rule.")
    _files.update(dict.fromkeys(own, path.absolute()))


def plugin_of(pass_: Pass | None) -> Path | None:
    return None if pass_ is None else _files.get(type(pass_))
