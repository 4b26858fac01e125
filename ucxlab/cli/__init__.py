"""The `ucxlab` command. Each public module here is a subcommand and exposes it as `command`."""

import importlib
import pkgutil
import sys
import warnings
from typing import Any

import click

from ucxlab import Error, __version__


class _Commands(click.Group):
    """Imports only the subcommand that runs, so that `ucxlab record` starts without pandas."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(__path__) if module.name[0] != "_")

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        return importlib.import_module(f"{__name__}.{cmd_name}").command

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (Error, OSError) as error:
            raise click.ClickException(str(error)) from None


def _show_warning(message: Warning | str, *_details: Any, **_more: Any) -> None:
    print(f"Warning: {message}", file=sys.stderr)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="ucxlab")
def main() -> None:
    """See what UCX really did with your messages, and what would be faster."""


def _script() -> None:
    """`main` in a process of its own, which ends with the command."""
    main(obj={"exiting": True})
