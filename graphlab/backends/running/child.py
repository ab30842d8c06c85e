"""Calling a function in a child process, whose crash, hang or hunger cannot reach the caller."""

import atexit
import gc
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace
from typing import Any, ClassVar, NamedTuple, TypeVar

from graphlab.backends.running.memory import VARIABLE, memory_limit, within_memory
from graphlab.support.errors import import_extra
from graphlab.support.lazy import collector_paused
from graphlab.support.notes import Note
from graphlab.support.progress import showing

T = TypeVar("T")

MAX_SECONDS = 7 * 24 * 3600
_START_SECONDS = 300  # Importing a runtime does not count against the caller's limit.
_IDLE_SECONDS = 60  # TensorFlow takes seconds to import, so a child waits a while for more work.
_MESSAGE_CHARACTERS = 300
_OUT_OF_MEMORY = re.compile(  # As the runtimes and C++ say it.
    r"bad_alloc|MemoryError|OOM when|[Oo]ut of memory|(Failed|Unable) to allocate|allocate memory"
)
_ENVIRONMENT = {
    "OMP_WAIT_POLICY": "PASSIVE",  # On a busy machine, PyTorch's threads would mostly spin.
    "ORT_DISABLE_TELEMETRY": "1",  # ONNX Runtime would report each session to Microsoft.
    "TF_CPP_MIN_LOG_LEVEL": "3",
    "TF_OVERRIDE_GLOBAL_THREADPOOL": "1",  # Else every session has the first one's threads.
}


class Library(NamedTuple):
    title: str
    module: str
    extra: str
    sees_gpus: bool = False
    uses_onednn: bool = False  # It rewrites TensorFlow's graphs, whatever a session's options say.

    def require(self, purpose: str) -> None:
        """Say how to install the library if it is missing, without importing it if it is not."""
        if find_spec(self.module.partition(".")[0]) is None:
            import_extra(self.module, self.extra, purpose)


class RunError(Exception):
    """The runtime refused the job. The message is a clause, for callers to build on."""


class ChildLostError(RunError):
    """The runtime crashed, or was stopped."""


class TimeLimitError(ChildLostError):
    """The runtime was stopped at the time limit."""


def call(
    library: Library,
    timeout: float,
    function: Callable[..., T],
    *arguments: object,
    most_bytes: int = sys.maxsize,
) -> T:
    """Return `function(*arguments)`, as computed by a child that has imported the library.

    The job gets as much memory as the user allows any child, or `most_bytes` if that is less.
    """
    job = (min(most_bytes, memory_limit()), function, *arguments)
    child = _Child.take(library)
    try:
        child.await_library()
        with showing(f"running {library.title}"):
            succeeded, result = child.ask(timeout, within_memory, *job)
    except BaseException:
        child.stop()
        raise
    child.release()
    if not succeeded:
        raise RunError(result)
    return result  # type: ignore[no-any-return]


def start(library: Library) -> None:
    """Have a child import the library meanwhile, for a `call` that is to come."""
    _Child.take(library).release()


def brief(error: BaseException) -> str:
    """Return a runtime's message as one short line."""
    text = str(getattr(error, "message", None) or error) or type(error).__name__
    if _OUT_OF_MEMORY.search(text):
        return _out_of_memory()
    # TensorFlow puts the Python stack first, and the cause last.
    text = re.sub(r"(?s)^.*Detected at node .*?\nNode: ", "", text)
    text = re.sub(r"^\s*Graph execution error:|\s\[\[(\{\{[^}]*\}\}|[A-Za-z][\w/.]*)\]\]", "", text)
    text = " ".join(text.partition("Original stack trace")[0].split())
    if len(text) > _MESSAGE_CHARACTERS:
        text = text[:_MESSAGE_CHARACTERS] + "…"
    return text.rstrip(". ")


def _out_of_memory() -> Note:
    text = "it needs more memory than the limit ({variable} sets it)"
    return Note("memory_limit", text, variable=VARIABLE)


class _Child:
    idle: ClassVar[dict[tuple[int, Library], "_Child"]] = {}  # A fork must not share its parent's.
    _lock = threading.Lock()

    def __init__(self, library: Library) -> None:
        self._library = library
        self._key = (os.getpid(), library)
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - closed by stop.
        self._has_library = False
        self.retirement: threading.Timer | None = None
        paths = [*filter(None, sys.path), str(Path(__file__).parents[2])]
        hidden = {} if library.sees_gpus else {"CUDA_VISIBLE_DEVICES": "-1"}
        hidden |= {} if library.uses_onednn else {"TF_ENABLE_ONEDNN_OPTS": "0"}
        self.process = subprocess.Popen(
            [sys.executable, "-P", "-c", f"import {__name__} as child; child.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env=os.environ | _ENVIRONMENT | hidden | {"PYTHONPATH": os.pathsep.join(paths)},
        )
        with suppress(BrokenPipeError):  # `await_library` will say how it ended.
            self._send(_import, library.module)

    @classmethod
    def take(cls, library: Library) -> "_Child":
        with cls._lock:
            child = cls.idle.pop((os.getpid(), library), None)
        if child is not None and child.retirement is not None:
            child.retirement.cancel()
            if child.process.poll() is None:
                return child
            child.stop()
        return cls(library)

    def await_library(self) -> None:
        if not self._has_library:
            title = self._library.title
            with showing(f"starting {title}"):
                self._has_library, problem = self.ask(_START_SECONDS)
            if not self._has_library:
                raise ChildLostError(f"{title} cannot be imported: {problem}")

    def _send(self, function: object, *arguments: object) -> None:
        assert self.process.stdin is not None
        pickle.dump((Path.cwd(), function, arguments), self.process.stdin, pickle.HIGHEST_PROTOCOL)
        self.process.stdin.flush()

    def ask(self, timeout: float, *request: object) -> tuple[bool, Any]:
        """Return the answer to a function with its arguments, or else to the one sent before."""
        process, expired = self.process, threading.Event()
        assert process.stdout is not None

        def expire() -> None:
            expired.set()
            process.kill()

        timer = _after(timeout, expire)
        try:
            if request:
                self._send(*request)
            answer: tuple[bool, Any] = pickle.load(process.stdout)
        except (EOFError, BrokenPipeError, pickle.UnpicklingError):
            title = self._library.title
            if expired.is_set():
                text = "{title} was stopped at the time limit of {seconds:g} s"
                text += " ({option:timeout} raises it)"
                note = Note("time_limit", text, title=title, seconds=timeout)
                raise TimeLimitError(note) from None
            raise ChildLostError(self._last_words()) from None
        finally:
            timer.cancel()
        return answer

    def release(self) -> None:
        self.retirement = _after(_IDLE_SECONDS, self.retire)
        with self._lock:
            is_kept = self.idle.setdefault(self._key, self) is self
        if not is_kept:
            self.stop()

    def retire(self) -> None:
        with self._lock:
            if self.idle.get(self._key) is not self or self._key[0] != os.getpid():
                return
            del self.idle[self._key]
        self.stop()

    def stop(self) -> None:
        self.process.kill()
        with suppress(BrokenPipeError), self._log, self.process:  # Closes the pipes, and waits.
            pass

    def _last_words(self) -> str:
        status = self.process.wait()
        ending = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        self._log.seek(0)
        log = self._log.read().decode(errors="replace")
        if _OUT_OF_MEMORY.search(log[-_MESSAGE_CHARACTERS:]):
            return _out_of_memory()
        fatal = re.findall(r"(?m)^(?:(?:F\d{4}|\S+ \S+ F) [^]]*\] |\w+Error: )(.*)$", log)
        words = ": ".join([str(ending), *fatal[-1:]])
        return Note("crash", "{title} crashed ({words})", title=self._library.title, words=words)


@atexit.register
def _stop_idle_children() -> None:
    for child in list(_Child.idle.values()):
        child.retire()


def _after(seconds: float, action: Callable[[], None]) -> threading.Timer:
    timer = threading.Timer(seconds, action)
    timer.daemon = True
    timer.start()
    return timer


def _import(module: str) -> None:
    with collector_paused():
        __import__(module)
        gc.freeze()


def _pickled(value: object) -> list[bytes]:
    """Return it in pieces, so that large arrays are not copied, and a failure sends nothing."""
    pieces: list[bytes] = []
    pickle.dump(value, SimpleNamespace(write=pieces.append), pickle.HIGHEST_PROTOCOL)
    return pieces


def serve() -> None:
    """Answer requests until the parent closes the pipe or dies."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a model prints must not get into the answers.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent decides what an interrupt stops.
    requests: queue.SimpleQueue[Any] = queue.SimpleQueue()

    def listen() -> None:
        try:
            while True:
                requests.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)  # Even in the middle of a job that would never end.

    threading.Thread(target=listen, daemon=True).start()
    while True:
        folder, function, arguments = requests.get()
        try:
            os.chdir(folder)
            answer = _pickled((True, function(*arguments)))
        except Exception as error:  # Each runtime has error classes of its own.
            answer = _pickled((False, brief(error)))
        answers.writelines(answer)
        answers.flush()
        del answer, arguments  # They may be as large as a weight, and the next job needs the room.
