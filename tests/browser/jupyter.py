"""A real JupyterLab on loopback, and a notebook in it that tests can drive."""

import ast
import json
import os
import secrets
import subprocess
import sys
import time
from contextlib import contextmanager

import nbformat

from graphlab.widgets.explorer import _GROUP_OF, _GROUPS
from tests.cli.server import stop

# Only what would reach the network differs from the defaults of JupyterLab 4.7.
_SETTINGS = {
    "@jupyterlab/apputils-extension:notification": {"fetchNews": "false", "checkForUpdates": False},
    "@jupyterlab/apputils-extension:kernels-settings": {"commsOverSubshells": "disabled"},
}
_KERNEL = "jupyterapp.shell.currentWidget.sessionContext.session.kernel"
_PATIENCE = 90


@contextmanager
def server(folder):
    """Yield the address of an empty notebook in `folder`, with the token."""
    home, token = folder / ".jupyter", secrets.token_hex(16)
    for plugin, values in _SETTINGS.items():
        settings = home / "settings" / f"{plugin.replace(':', '/')}.jupyterlab-settings"
        settings.parent.mkdir(parents=True, exist_ok=True)
        settings.write_text(json.dumps(values))
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3"}}
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell()], metadata=kernel)
    nbformat.write(notebook, folder / "test.ipynb")
    folders = {
        "JUPYTER_CONFIG_DIR": "config",
        "JUPYTER_RUNTIME_DIR": "runtime",
        "JUPYTERLAB_SETTINGS_DIR": "settings",
        "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
        "IPYTHONDIR": "ipython",
    }
    environment = os.environ | {name: str(home / sub) for name, sub in folders.items()}
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0"]
    options += ["--expose-app-in-browser", "--LabApp.extension_manager=readonly"]
    with (home / "log").open("w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "jupyterlab", *options],
            cwd=folder,
            env=environment | {"JUPYTER_TOKEN": token},
            stdout=log,
            stderr=log,
        )
    try:
        info = home / "runtime" / f"jpserver-{process.pid}.json"
        eventually(lambda: info.exists() and info.read_text().endswith("}"), True)
        yield f"{json.loads(info.read_text())['url']}lab/tree/test.ipynb?token={token}"
    finally:
        stop(process)


def eventually(read, expected):
    deadline = time.monotonic() + _PATIENCE
    while (found := read()) != expected and time.monotonic() < deadline:
        time.sleep(0.05)
    assert found == expected, f"{found!r} is not {expected!r}"


class Notebook:
    """One cell, whose output is `out`."""

    def __init__(self, page, address, folder):
        self.page, self.folder = page, folder
        self.out = page.locator(".jp-NotebookPanel:visible .jp-CodeCell .jp-OutputArea").first
        page.goto(address)
        self.wait_for_kernel()
        self.execute("import graphlab as gl")

    def wait_for_kernel(self):
        self.page.wait_for_function(f"(window.{_KERNEL.replace('.', '?.')})?.status === 'idle'")

    @contextmanager
    def other_notebook(self, name):
        """Work in another notebook of the folder, with a kernel of its own."""
        self._open(name)
        try:
            yield
        finally:
            self._open("test.ipynb")

    def _open(self, name):
        self.command("docmanager:open", path=name)
        self.page.wait_for_function(
            "(name) => jupyterapp.shell.currentWidget?.context?.path === name", arg=name
        )
        self.wait_for_kernel()

    def command(self, name, **arguments):
        call = "([name, args]) => jupyterapp.commands.execute(name, args).then(() => {})"
        self.page.evaluate(call, [name, arguments])

    def run(self, code):
        """Replace the cell's code, and run it."""
        self.page.evaluate(
            """(code) => {
                const notebook = jupyterapp.shell.currentWidget.content;
                notebook.activeCellIndex = 0;
                notebook.activeCell.model.sharedModel.setSource(code);
            }""",
            code,
        )
        self.command("notebook:run-cell")
        failure = self.out.locator("[data-mime-type='application/vnd.jupyter.stderr']")
        assert failure.all_inner_texts() == []

    def execute(self, code, expression="None"):
        """Run code outside the cell, and return the expression's value, which must be plain."""
        reply = self.page.evaluate(
            f"async (request) => (await {_KERNEL}.requestExecute(request).done).content",
            {"code": code, "user_expressions": {"value": f"repr(({expression}))"}},
        )
        value = reply.get("user_expressions", {}).get("value", reply)
        assert value["status"] == "ok", f"{value['ename']}: {value['evalue']}"
        return ast.literal_eval(ast.literal_eval(value["data"]["text/plain"]))

    @contextmanager
    def busy(self):
        """Keep the kernel from reading any gesture until the block ends."""
        flag = self.folder / "busy"
        wait = f"import os, time; open({str(flag)!r}, 'w').close()\n"
        wait += f"while os.path.exists({str(flag)!r}): time.sleep(0.02)"
        self.page.evaluate(f"(code) => {{ {_KERNEL}.requestExecute({{code}}); }}", wait)
        eventually(flag.exists, True)
        try:
            yield
        finally:
            flag.unlink()

    def value(self, expression):
        return self.execute("", expression)

    def holds(self, expression, expected):
        eventually(lambda: self.value(expression), expected)

    def button(self, name):
        return self.out.get_by_role("button", name=name, exact=True).filter(visible=True).first

    def field(self, label):
        return self.out.get_by_label(label, exact=True).filter(visible=True).first

    def click(self, action):
        self.out.locator(f"[data-click='{action}'], [data-click^='{action}:']").filter(
            visible=True
        ).first.click()

    def rows(self):
        return self.out.locator(".gl-table tbody tr").filter(visible=True)

    def tab(self, title):
        """Click the tab, or only that of its question if that has no other view."""
        group = _GROUP_OF[title]
        for name in [group, title][: len(_GROUPS[group])]:
            self.out.get_by_role("tab", name=name, exact=True).click()
        self.holds("ex.tab", title)

    def plot(self, title):
        plot = self.out.locator(f".js-plotly-plot[data-title^='{title}']").filter(visible=True)
        plot.locator(".gtitle").wait_for()
        return plot

    def point_at(self, mark):
        """Hover over a mark of a plot. A transparent layer lies over it, so use coordinates."""
        mark.scroll_into_view_if_needed()
        box = mark.bounding_box()
        self.page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
        label = self.out.locator(".hovertext").first
        label.wait_for()
        return label

    def click_on(self, mark):
        self.point_at(mark)
        self.page.mouse.down()
        self.page.mouse.up()
