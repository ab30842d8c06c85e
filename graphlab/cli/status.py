"""How a command starts and ends. Here the status 1 means a difference, and not just any failure."""

import gc
import io
import os
import sys
import traceback
from typing import Any

import click

from graphlab.cli.printing import for_terminal
from graphlab.support.errors import GraphlabError
from graphlab.support.progress import showing
from graphlab.support.terminal import printable

DIFFERENT, BAD_INPUT, UNCONFIRMED = 1, 2, 3
_BUG, _INTERRUPTED, _PIPE_CLOSED = 70, 130, 141
_OBJECTS_BETWEEN_COLLECTIONS = 500_000


class _BadInputError(click.ClickException):
    exit_code = BAD_INPUT


class Commands(click.Group):
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        """Run as a process's whole work, most of whose objects last until it ends."""
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        try:
            return self.main(*arguments, **options)
        finally:
            gc.freeze()  # Python would search them all for cycles as it exits.

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with showing("graphlab"):
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit):
            raise
        except GraphlabError as error:
            command = self.commands[ctx.invoked_subcommand or ""]
            with click.Context(command):  # The message names that command's flags.
                raise _BadInputError(printable(for_terminal(error))) from error
        except MemoryError as error:
            raise _BadInputError("There is not enough memory for this model.") from error
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        except BrokenPipeError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # Python flushes once more as it exits.
            ctx.exit(_PIPE_CLOSED)
        except Exception:
            click.echo(printable(traceback.format_exc()), err=True, nl=False)
            ctx.exit(_BUG)
