"""The `silo` command: its table of commands, and how failures end."""

import atexit
import gc
from collections.abc import Sequence

import typer

from silo.cli import advise, delete, demo, evaluate, info, load, search, upkeep, workers
from silo.cli.output import complain
from silo.errors import SiloError

app = typer.Typer(
    name="silo",
    help="Late-interaction vector search that lives on object storage.",
    add_completion=False,
    pretty_exceptions_enable=False,
    # Plain help does not import Rich, which would double its time.
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
)

app.command()(demo.demo)
app.command("import")(load.load)
app.command()(search.search)
app.command()(info.info)
app.command()(delete.delete)
app.command()(upkeep.compact)
app.command()(upkeep.vacuum)
app.command()(upkeep.verify)
app.command()(advise.advise)
app.command("eval")(evaluate.evaluate)
app.add_typer(workers.app, name="workers")


@app.callback(invoke_without_command=True)
def _start(context: typer.Context) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())


def _collect_seldom() -> None:
    """Most of a command's objects come of imports and last, so looking for cycles is waste."""
    gc.set_threshold(500_000)
    atexit.register(gc.freeze)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command. The status is 1 for a failure, 2 for bad usage and 130 for Ctrl-C."""
    if arguments is None:  # The process is the command's own.
        _collect_seldom()
    try:
        return int(app(arguments, prog_name="silo", standalone_mode=False) or 0)
    except typer.TyperException as error:
        context = getattr(error, "ctx", None)
        command = context.command_path if context else "silo"
        message = error.format_message().rstrip(".")
        complain(f"{message}{'' if message.endswith('?') else '.'} See `{command} --help`.")
        return error.exit_code
    except (SiloError, OSError) as error:
        complain(str(error))
        return 1
    except (typer.Abort, KeyboardInterrupt):
        return 130
