"""The manual's examples print what it shows, its links hold, and what is generated is current."""

import doctest
import gc
import json
import re
import shlex
from urllib.parse import unquote

import click
import pandas as pd
import pytest

from graphlab.cli import main
from graphlab.pipeline.catalog import built_in_passes
from scripts.manual import DOCS, api, concepts, gallery

ROOT = DOCS.parent
PAGES = [ROOT / "README.md", *sorted(DOCS.glob("*.md"))]
NOTEBOOKS = sorted(ROOT.glob("notebooks/*.ipynb"))
FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def prose(page):
    text = page.read_text(encoding="utf-8")
    if page.suffix == ".ipynb":
        cells = [cell for cell in json.loads(text)["cells"] if cell["cell_type"] == "markdown"]
        text = "\n".join("".join(cell["source"]) for cell in cells)
    return FENCE.sub("", text)


def examples(page):
    """Yield the language, first line and text of each block of Python, or of a Python session."""
    text = page.read_text(encoding="utf-8")
    for block in FENCE.finditer(text):
        if block[1] in ("python", "pycon"):
            yield block[1], text.count("\n", 0, block.start(2)), block[2]


def links(page):
    """Yield the file and the anchor of each relative link."""
    for target in re.findall(r"\]\(([^)\s]+)\)", prose(page)):
        if "://" not in target:
            path, _, anchor = unquote(target).partition("#")
            yield (page.parent / path).resolve() if path else page, anchor


def anchors(page):
    headings = re.findall(r"^#+ (.*)$", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.fixture(scope="module", autouse=True)
def forget_the_examples_passes():
    yield
    gc.collect()  # They would stay in other tests' menus.


# The README also exports a module, and a notebook also tunes.
REPEATS = {"pytorch.md": pytest.mark.full}


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, id=p.name, marks=REPEATS.get(p.name, ())) for p in PAGES if any(examples(p))],
)
def test_the_examples_print_what_is_shown(page, tmp_path, monkeypatch):
    if any("torch.onnx.export" in text for *_, text in examples(page)):
        pytest.importorskip("onnxscript")  # It does not import at the lowest versions.
    monkeypatch.chdir(tmp_path)
    namespace, differences = {"__name__": "__main__"}, []
    runner = doctest.DocTestRunner(
        verbose=False, optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    )
    with pd.option_context("display.width", 120, "display.max_columns", 20):
        for language, line, text in examples(page):
            if language == "python":  # Padded, so that a traceback names the line in the page.
                exec(compile("\n" * line + text, str(page), "exec"), namespace)
            else:
                session = doctest.DocTestParser().get_doctest(text, {}, page.name, str(page), line)
                session.globs = namespace
                runner.run(session, out=differences.append, clear_globs=False)
    assert not differences, "".join(differences)
    namespace.clear()


def test_the_commands_have_the_options_that_are_shown():
    shown = "\n".join(page.read_text(encoding="utf-8") for page in PAGES).replace("\\\n", "")
    lines = [
        line for block in FENCE.finditer(shown) if block[1] == "sh" for line in block[2].split("\n")
    ]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith("graphlab ")]
    assert commands
    for _, name, *words in commands:
        command = main.get_command(click.Context(main), name)
        known = {spelling for parameter in command.params for spelling in parameter.opts}
        assert {word for word in words if word.startswith("-")} <= known, name


@pytest.mark.parametrize("page", PAGES + NOTEBOOKS, ids=lambda page: page.name)
def test_relative_links_lead_somewhere(page):
    broken = [
        f"{path}#{anchor}"
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert broken == []


def test_the_pages_that_the_code_names_exist():
    files = [*ROOT.glob("graphlab/**/*.py"), *ROOT.glob("scripts/**/*.py")]
    named = {
        name for file in files for name in re.findall(r"docs/[\w-]+\.md", file.read_text("utf-8"))
    }
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


def test_the_files_that_the_architecture_names_exist():
    named = re.findall(r"`([\w./]+\.(?:py|txt|toml))`", prose(DOCS / "architecture.md"))
    folders = ("graphlab", "tests", "scripts")
    files = [*ROOT.iterdir(), *(file for name in folders for file in (ROOT / name).rglob("*.*"))]
    paths = [file.as_posix() for file in files]
    assert [name for name in named if not any(path.endswith(f"/{name}") for path in paths)] == []


def test_the_readme_links_to_every_page_and_notebook():
    assert {*PAGES[1:], *NOTEBOOKS} - {path for path, _ in links(PAGES[0])} == set()


@pytest.mark.parametrize(("name", "make"), [("passes", gallery.reference), ("api", api.reference)])
def test_the_references_are_current(name, make):
    assert (DOCS / f"{name}.md").read_text(encoding="utf-8") == make(), "Run `make docs`."


def drawn(svg):
    """Return what a drawing shows, without the places, which depend on Graphviz and the fonts."""
    return sorted(re.findall(r'class="[^"]*"|<title>[^<]*|>[^<]+</text>', svg))


def stored(name):
    return drawn((DOCS / "drawings" / f"{name}.svg").read_text(encoding="utf-8"))


@pytest.mark.parametrize("name", built_in_passes())
def test_each_pass_changes_its_example_as_drawn(name):
    trace = gallery.run(name)
    assert [(step.name, step.status) for step in list(trace)[1:]] == [(name, "changed")]
    if name not in ("grappler", "onnx_runtime"):  # Their results depend on their versions.
        assert drawn(gallery.draw(trace)) == stored(name), "Run `make docs`."


def test_the_drawings_of_concepts_are_current():
    for name, svg in concepts.drawings().items():
        assert drawn(svg) == stored(name), "Run `make docs`."
