"""Everything that commands print. Text passes through here, so it is never markup or escapes."""

import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

from silo.sizes import size as size

if TYPE_CHECKING:
    from rich.console import Console

# Controls, line separators, overrides of the writing direction, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def plain(value: object) -> str:
    """One line that a terminal shows and does not act on."""
    text = _UNSAFE.sub(lambda match: match[0].encode("unicode_escape").decode(), str(value))
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def console(*, stderr: bool = False) -> "Console":
    """A console without markup. It is wide when piped, so that no cell is cut or wrapped."""
    from rich.console import Console

    width = None if (sys.stderr if stderr else sys.stdout).isatty() else 100_000
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, width=width)


def say(text: object = "") -> None:
    print(plain(text), flush=True)


def note(text: object) -> None:
    """A remark on standard error, which `--json` leaves free."""
    print(plain(text), file=sys.stderr, flush=True)


def complain(message: str) -> None:
    note(f"error: {' '.join(message.splitlines())}")


def print_json(value: object) -> None:
    """Dataclasses become objects, times ISO 8601, bytes base64, and NaN null."""
    import msgspec

    print(json.dumps(json.loads(msgspec.json.encode(value)), indent=2), flush=True)


def print_table(
    headers: Sequence[str], rows: Iterable[Sequence[object]], *, numeric: Iterable[int] = ()
) -> None:
    """`numeric` columns are aligned right. A cell that is a Rich `Text` keeps its style."""
    from rich import box
    from rich.table import Table
    from rich.text import Text

    table = Table(box=box.SIMPLE_HEAD, show_header=any(headers), show_edge=False, pad_edge=False)
    right = set(numeric)
    for at, header in enumerate(headers):
        table.add_column(plain(header), justify="right" if at in right else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else Text(plain(cell)) for cell in row))
    console().print(table)


def print_fields(fields: Mapping[str, object]) -> None:
    print_table(["", ""], fields.items())


def quiet_models() -> None:
    """Keep the bars and remarks of a model's libraries out of a command's output."""
    import logging

    logging.getLogger("sentence_transformers").setLevel(logging.ERROR)
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")


@contextmanager
def progress(label: str, total: float | None = None) -> Iterator[Callable[..., None]]:
    """A passing bar on standard error, if that is a terminal. Yields `show(done, total, label)`."""
    if not sys.stderr.isatty():
        yield lambda *_: None
        return
    from rich import progress as bars

    with bars.Progress(
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.TaskProgressColumn(),
        bars.TimeElapsedColumn(),
        console=console(stderr=True),
        transient=True,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task(plain(label), total=total)
        yield lambda done, total=None, label=label: bar.update(
            task, completed=done, total=total, description=plain(label)
        )
