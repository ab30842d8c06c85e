"""The exit status. Python and Click use 1 for any failure, but here it means a difference."""

import io
import os
import sys
import traceback
from typing import Any

import click

from graphlab.cli.printing import for_terminal
from graphlab.support.errors import GraphlabError
from graphlab.support.terminal import printable

DIFFERENT, BAD_INPUT, UNCONFIRMED = 1, 2, 3
_BUG, _INTERRUPTED, _PIPE_CLOSED = 70, 130, 141


class _BadInputError(click.ClickException):
    exit_code = BAD_INPUT


class Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):  # Its encoding may lack a name's letters.
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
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
