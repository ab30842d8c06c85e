"""With the `images` extra, a plot can be saved for a paper."""

import shlex
from xml.etree import ElementTree

import pytest

import graphlab as gl
from tests.browser import chromium

kaleido = pytest.importorskip("kaleido")


@pytest.fixture
def offline_browser(monkeypatch, tmp_path):
    """Kaleido has no option for Chromium's flags, so it gets a script that adds them."""
    quiet = ["--disable-background-networking", "--host-resolver-rules=MAP * ~NOTFOUND"]
    script = tmp_path / "chromium"
    script.write_text(f'#!/bin/sh\nexec {shlex.join([chromium.executable(), *quiet])} "$@"\n')
    script.chmod(0o755)
    monkeypatch.setenv("BROWSER_PATH", str(script))


def test_a_plot_is_saved_as_pdf_and_svg(offline_browser, tmp_path):
    figure = gl.plots.nodes_by_step(gl.run(gl.datasets.load("two_towers")))
    for name in ("steps.pdf", "steps.svg"):
        kaleido.write_fig_sync(figure, tmp_path / name, kopts={"mathjax": False})
    pdf = (tmp_path / "steps.pdf").read_bytes()
    assert pdf.startswith(b"%PDF")
    assert b"/Font" in pdf
    words = "".join(ElementTree.parse(tmp_path / "steps.svg").getroot().itertext())
    assert "prune_unreachable" in words
