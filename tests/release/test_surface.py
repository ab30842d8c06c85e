import subprocess
import sys

import pytest

from tests.release import surface


@pytest.fixture(scope="module")
def facts():
    return set(surface.facts())


RECORDED = set(surface.RECORD.read_text().splitlines())


def test_nothing_public_has_gone_or_changed(facts):
    assert sorted(RECORDED - facts) == [], (
        "Bring these back. Or, if users gain, put the upgrade step in CHANGELOG.md and drop them."
    )


def test_nothing_became_public_by_accident(facts):
    advice = "Make these private, or record them: python -m tests.release.surface"
    assert sorted(facts - RECORDED) == [], advice


def test_optimizing_from_the_command_line_imports_no_heavy_library(tmp_path):
    script = """
import sys, graphlab as gl, graphlab.cli
gl.save(gl.run(gl.datasets.load("two_towers")).model, "out.meta")
heavy = {"plotly", "ipywidgets", "jinja2", "tensorflow", "onnx", "ai_edge_litert", "distributed"}
print(sorted(heavy & set(sys.modules)))
"""
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path) == b"[]\n"
