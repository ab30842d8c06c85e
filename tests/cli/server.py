"""A real `graphlab lab`, on a free loopback port and with settings of its own."""

import json
import os
import socket
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from dataclasses import dataclass

_START_SECONDS = 120


@dataclass
class Server:
    pid: int
    port: int
    token: str

    def request(self, path, body=None, *, with_token=True):
        """Return the status, the final address and the content. A body is PUT as JSON."""
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            None if body is None else json.dumps(body).encode(),
            {"Authorization": f"token {self.token}"} if with_token else {},
            method="GET" if body is None else "PUT",
        )
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(request, timeout=60) as response:
                return response.status, response.url, response.read()
        except urllib.error.HTTPError as error:
            return error.code, error.url, b""

    def news_default(self):
        """Return whether JupyterLab fetches news. With "none", it asks."""
        content = self.request("/lab/api/settings/@jupyterlab/apputils-extension:notification")[2]
        return json.loads(content)["schema"]["properties"]["fetchNews"]["default"]


def private_settings(home):
    kinds = ("CONFIG", "DATA", "RUNTIME")
    settings = {f"JUPYTER_{kind}_DIR": str(home / kind.lower()) for kind in kinds}
    return settings | {"IPYTHONDIR": str(home / "ipython")}


@contextmanager
def lab(command, folder, home, *arguments):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    home.mkdir(exist_ok=True)
    log = home / "log.txt"
    with log.open("w") as output:
        process = subprocess.Popen(
            [*command, "lab", "--no-browser", "--port", str(port), *arguments],
            cwd=folder,
            env=os.environ | private_settings(home),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
        )
    try:
        yield _once_started(process, home / "runtime", log)
    finally:
        stop(process)


def _once_started(process, runtime, log):
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError, ValueError):
            found = json.loads((runtime / f"jpserver-{process.pid}.json").read_text())
            server = Server(process.pid, found["port"], found["token"])
            if server.request("/api/status")[0] == 200:
                return server
        time.sleep(0.1)
    raise AssertionError(f"JupyterLab did not start:\n{log.read_text()}")


def stop(process):
    process.terminate()
    with suppress(subprocess.TimeoutExpired):  # Jupyter can hang as it stops a kernel.
        process.wait(15)
    process.kill()
    process.wait()
