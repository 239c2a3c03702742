"""The commands. Each imports its job only when it runs."""

from typing import Annotated

import typer

import effselect
from effselect import ranks
from effselect.cli import outcome
from effselect.cli.flags import Command, Group, JsonFlag, with_flags
from effselect.errors import require
from effselect.options import Given

app = typer.Typer(
    cls=Group,
    help="Make a click model's embedding tables small, and prove what that costs.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

DISTRIBUTED_COMMANDS = ("select", "compress", "interactions")


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"effselect {version('effselect')}")
        raise typer.Exit


@app.callback()
def _common(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    command = context.invoked_subcommand
    require(
        command in DISTRIBUTED_COMMANDS or not ranks.is_launched(),
        f"{command} runs in one process. Start it without torchrun, which is for select, compress and interactions. "
        "To call it from within a rank of your own job, set WORLD_SIZE=1 for it.",
    )


@app.command(cls=Command)
def demo(
    out: Annotated[
        str, typer.Option(metavar="RUN", help="Where select writes. Compress writes beside it.")
    ] = "demo-run",
    overwrite: Annotated[bool, typer.Option("--overwrite", help="Replace another run there.")] = False,
    json: JsonFlag = False,
) -> None:
    """Run select and compress on generated clicks."""
    from effselect.cli import display
    from effselect.jobs.demo import demo

    with display.live():
        selected, compressed = demo(out, overwrite=overwrite)
    display.print_run(selected, "select: which values are worth a row?")
    display.print_run(compressed, "compress: how few bytes can the trained model's tables take?")
    outcome.clear()
    outcome.add(outcome.of_result(selected) | {"compress": outcome.of_result(compressed)})


@app.command(cls=Command)
@with_flags()
def inspect(options: Given) -> None:
    """Show each column's role with its reason, and the split. Nothing is trained."""
    from effselect.cli import display

    with display.live():
        inspection = effselect.inspect(**options)
    outcome.add(outcome.of_inspection(inspection))
    print(display.printable(str(inspection)))


@app.command(cls=Command)
@with_flags("data", "out")
def select(options: Given) -> None:
    """Choose the values worth a row, and train a model on them."""
    from effselect.cli import display

    with ranks.joined():
        with display.live():
            run = effselect.select(**options)
        display.print_run(run)


@app.command(cls=Command)
@with_flags("out")
def compress(options: Given) -> None:
    """Train a model, or take that of --base or --previous, and give each value only the bits that it earns."""
    from effselect.cli import display

    with ranks.joined():
        with display.live():
            run = effselect.compress(**options)
        display.print_run(run)


@app.command(cls=Command)
@with_flags("data", "out")
def compare(options: Given) -> None:
    """Measure methods and budgets against each other, on the same splits."""
    from effselect.cli import display

    with display.live():
        comparison = effselect.compare(**options)
    display.print_comparison(comparison)


@app.command(cls=Command)
@with_flags("data", "out")
def study(options: Given) -> None:
    """Repeat the tables and figures of the EffSelect paper on your data."""
    from effselect.cli import display

    with display.live():
        comparison = effselect.study(**options)
    display.print_comparison(comparison)


@app.command(cls=Command)
@with_flags("data", "out")
def interactions(options: Given) -> None:
    """Find the combinations of fields that matter, and train a small model on those alone."""
    from effselect.cli import display

    with ranks.joined():
        with display.live():
            run = effselect.interactions(**options)
        display.print_interactions(run)


@app.command(cls=Command)
@with_flags("run", "data", "out")
def predict(options: Given) -> None:
    """Write each row's probability of a click, or a column for each of the run's targets."""
    _write_rows("predict", options)


@app.command(cls=Command)
@with_flags("run", "data", "out")
def encode(options: Given) -> None:
    """Write each value's row in the kept vocabulary."""
    _write_rows("encode", options)


@app.command(cls=Command)
@with_flags()
def export(options: Given) -> None:
    """Write a run for another stack. DATA is labelled rows to encode or to measure on; by default, the run's own."""
    from effselect.cli import display

    with display.live():
        result = effselect.export(**options)
    outcome.add(outcome.of_result(result))
    print(display.printable(f"{result.typed_record.summary}\nFolder: {result.path}"))


@app.command(cls=Command)
def diff(
    before: Annotated[str, typer.Argument(metavar="RUN", help="The earlier run.")],
    after: Annotated[str, typer.Argument(metavar="RUN", help="The later run.")],
    limit: Annotated[int, typer.Option(min=0, help="The most values to list per field and change.")] = 10,
    json: JsonFlag = False,
) -> None:
    """Show which values entered and left the vocabulary, or the values with a code, per field."""
    from effselect.cli import display

    changes = outcome.of_diff(effselect.diff(before, after), limit)
    outcome.add(changes)
    display.print_diff(changes["fields"])


@app.command(cls=Command)
def cache(
    clear: Annotated[bool, typer.Option("--clear", help="Remove all that no running job uses.")] = False,
    json: JsonFlag = False,
) -> None:
    """Show where encoded rows are kept, and how much they take."""
    from effselect.reading.cache import cache_bytes, cache_folder, cache_limit, clear_cache
    from effselect.runs.wording import size_text

    if clear:
        outcome.add({"removed_bytes": (removed := clear_cache())})
        print(f"Removed {size_text(removed)}.")
    folder, size, limit = cache_folder(), cache_bytes(), cache_limit()
    outcome.add({"folder": str(folder), "bytes": size, "limit_bytes": limit})
    print(f"{folder} holds {size_text(size)} of at most {size_text(limit)}.")


def _write_rows(command: str, options: Given) -> None:
    from effselect.cli import display

    data, out, config = options.pop("data"), options.pop("out"), options.pop("config")
    with display.live():
        hardware = {name: options.pop(name) for name in options.keys() & {"device", "precision"}}
        run = effselect.load(options.pop("run"), **hardware)
        write = run.write_predictions if command == "predict" else run.write_encoded
        rows = write(data, out, protect=[config] if config else [], **options)
    outcome.add({"out": str(out), "rows": rows})
    print(f"Wrote {rows:,} rows to {out}.")
