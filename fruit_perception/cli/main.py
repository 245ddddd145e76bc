"""The `fruit-perception` command. Subcommands import their heavy libraries only when they run."""

import signal
from importlib import import_module
from typing import Any

import click

from fruit_perception.errors import InputError
from fruit_perception.util.memory import OUT_OF_MEMORY_MESSAGE, adapt_to_address_space_limit, is_out_of_memory

COMMANDS = ("demo", "replay", "detect", "evaluate", "extract", "train", "doctor")


class _LazyCommandGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            return None
        return getattr(import_module(f"fruit_perception.cli.{cmd_name}"), cmd_name)

    def invoke(self, ctx: click.Context) -> Any:
        previous_handler = signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up, as on Ctrl-C
        try:
            adapt_to_address_space_limit()
            return super().invoke(ctx)
        except BrokenPipeError:
            raise
        except (InputError, OSError) as error:
            raise click.ClickException(str(error)) from None
        except Exception as error:
            if isinstance(error, click.ClickException) or not is_out_of_memory(error):
                raise
            raise click.ClickException(OUT_OF_MEMORY_MESSAGE) from None
        finally:
            signal.signal(signal.SIGTERM, previous_handler)


@click.group(
    cls=_LazyCommandGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110}
)
def main() -> None:
    """Tell a harvesting robot where the fruit is."""
