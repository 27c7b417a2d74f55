"""The `compjax` command: argument parsing and nothing else."""

import atexit
import gc
import logging
import sys
from typing import Annotated

import typer

from compjax.cli import analyze, compare, embed, plan
from compjax.messages import OTHER_WORDS, InputError
from compjax.report.terminal import printable
from compjax.version import __version__

__all__: list[str] = []

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
app.command("demo")(analyze.demo)
app.command("analyze")(analyze.analyze)
app.command("report")(analyze.report)
app.command("plan")(plan.plan)
app.command("compare")(compare.compare)
app.command("sweep")(compare.sweep)
app.command("layers")(compare.layers)
app.command("embed")(embed.embed)
app.command("preview")(embed.preview)


@app.callback(invoke_without_command=True)
def _root(
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """Do linear readouts of frozen embeddings transfer to unseen combinations of concepts?

    Try `compjax demo` first. `compjax COMMAND --help` lists the most common options at the top.
    """
    if version:
        print(f"compjax {__version__}")
        raise typer.Exit


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "Warning: " if record.levelno >= logging.WARNING else ""
        return prefix + printable(record.getMessage())


def _tune_garbage_collector() -> None:
    # Imports and tracing make millions of objects that live on. Searching them for cycles, again
    # and again and once more at the exit, takes a fifth of a short run.
    gc.freeze()
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)


def _refuse_other_words(arguments: list[str]) -> None:
    """Typer suggests only flags that are spelt alike."""
    flags = {argument.partition("=")[0] for argument in arguments}
    for word, option in OTHER_WORDS.items():
        if f"--{word}" in flags:
            raise InputError(f"Unknown option --{word}. Did you mean --{option}?")


def main(arguments: list[str] | None = None) -> None:
    """Run the command. Without `arguments`, it is the process's own, and reads `sys.argv`."""
    if arguments is None:
        arguments = sys.argv[1:]
        _tune_garbage_collector()
    # A label that the terminal cannot show must not lose a finished run.
    if reconfigure := getattr(sys.stdout, "reconfigure", None):
        reconfigure(errors="backslashreplace")
    log = logging.getLogger("compjax")
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Formatter())
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    # A library may give the root logger a handler, which would repeat every line.
    log.propagate = False
    try:
        _refuse_other_words(arguments)
        app(arguments, prog_name="compjax")
    except InputError as error:
        print(f"Error: {printable(str(error))}", file=sys.stderr)
        sys.exit(2)
    finally:
        log.removeHandler(handler)
        log.propagate = True
