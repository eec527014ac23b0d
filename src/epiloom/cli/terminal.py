"""Progress bars, warnings and refusals on the terminal."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import typer
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

from epiloom.errors import InputError

REFUSED = 2


@contextmanager
def plain_messages() -> Iterator[None]:
    """Shows warnings without their source lines, and refused input as one message."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda text, *_, **__: typer.echo(f"Warning: {text}", err=True)
        try:
            yield
        except InputError as error:
            typer.echo(f"Error: {error}", err=True)
            raise typer.Exit(REFUSED) from None


@contextmanager
def bar(label: str) -> Iterator[Callable[[int, int], None]]:
    """A progress bar on a terminal's standard error. It pulses until the first step is done."""
    console = Console(stderr=True)
    columns = (f"{label:<12}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bars:
        task = bars.add_task(label, total=None)
        yield lambda done, total: bars.update(task, completed=done, total=total)


@contextmanager
def resumable(checkpoint: Path) -> Iterator[None]:
    """Says that Ctrl-C has not lost the work."""
    try:
        yield
    except KeyboardInterrupt:
        if checkpoint.exists():
            typer.echo(f"Stopped. The same command resumes from {checkpoint}.", err=True)
        raise
