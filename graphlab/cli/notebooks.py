"""Starting JupyterLab on the user's own copy of the bundled notebooks."""

import hashlib
import json
import os
import re
import sys
from collections.abc import Sequence
from pathlib import Path

from graphlab.support.files import bundled, write_atomically

_TOUR = "tour.ipynb"
_TOUR_MODEL = 'gl.datasets.load("two_towers")'
_FOLDER = "graphlab-notebooks"
_JUPYTER_CONFIG = Path(__file__).with_name("jupyter_config")
_OFFLINE = (
    "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
    "--LabApp.extension_manager=readonly",
    "--LabApp.news_url=None",
)


def default_folder() -> Path:
    return (Path.cwd() if os.access(".", os.W_OK) else Path.home()) / _FOLDER


def prepare_notebooks(folder: Path, model: Path | None) -> Path:
    """Copy the notebooks that the folder lacks, and return the tour to open."""
    notebooks = {path.name: path.read_bytes() for path in bundled("notebooks").glob("*.ipynb")}
    tour = _TOUR
    if model is not None:
        location = model.absolute()  # Not resolved: a link's weights are beside the link.
        stem = re.sub(r"\W+", "-", location.stem, flags=re.ASCII)[:40]
        tour = f"tour-{stem}-{hashlib.sha256(bytes(location)).hexdigest()[:6]}.ipynb"
        notebooks[tour] = _tour_of(location, notebooks[_TOUR])
    for name, content in notebooks.items():
        if not (folder / name).exists():
            write_atomically(folder / name, [content])
    return folder / tour


def jupyter_command(tour: Path, extra: Sequence[str]) -> list[str]:
    """Return the command line. It leaves Jupyter's token and loopback address as they are."""
    is_root = os.name == "posix" and os.geteuid() == 0
    return [
        *(sys.executable, "-P", "-m", "jupyterlab"),  # -P: import nothing from this folder.
        f"--ServerApp.root_dir={tour.parent.resolve()}",
        f"--LabApp.default_url=/lab/tree/{tour.name}",
        *_OFFLINE,
        *(["--allow-root"] if is_root else []),
        *extra,
    ]


def jupyter_environment() -> dict[str, str]:
    """Add defaults that turn off the news prompt and subshells. JupyterLab has no flag for them."""
    folders = [os.environ.get("JUPYTER_CONFIG_PATH"), str(_JUPYTER_CONFIG)]
    return os.environ | {"JUPYTER_CONFIG_PATH": os.pathsep.join(filter(None, folders))}


def _tour_of(model: Path, tour: bytes) -> bytes:
    notebook = json.loads(tour)
    for cell in notebook["cells"]:
        cell["source"] = "".join(cell["source"]).replace(_TOUR_MODEL, f"gl.load({str(model)!r})")
    return json.dumps(notebook, indent=1).encode()
