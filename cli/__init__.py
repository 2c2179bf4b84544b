"""The `shardio` command. Each subcommand is one module, imported only when it is called."""

import atexit
import gc
import importlib
from typing import Any

import click

from shardio.errors import ShardioError

COMMANDS = [
    "add",
    "cat",
    "convert",
    "demo",
    "export",
    "get",
    "index",
    "info",
    "ls",
    "plan",
    "verify",
]


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return COMMANDS

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return importlib.import_module(f".{name}", __name__).command if name in COMMANDS else None

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:
            raise  # click ends quietly when the reader of a pipe has left
        except (ShardioError, OSError) as error:
            raise click.ClickException(str(error)) from error


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="shardio")
def main() -> None:
    """Pack speech into tar shards, and train from them with exact resume."""
    atexit.register(gc.freeze)  # collecting every module on the way out takes longer than some commands
