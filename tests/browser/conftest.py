import pytest

from tests.browser import chromium, jupyter


@pytest.fixture(scope="module")
def _notebook(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    with chromium.watched_page(height=720) as (page, faults), jupyter.server(folder) as address:
        yield jupyter.Notebook(page, address, folder), faults


@pytest.fixture
def lab(_notebook):
    """A notebook in JupyterLab, at 1280 x 720. Any page error or outside request fails the test."""
    notebook, faults = _notebook
    yield notebook
    found, faults[:] = list(faults), []
    assert found == []
