"""Notes, progress bars and closing summaries."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from rich.console import Console
from rich.progress import Progress, TimeElapsedColumn
from rich.table import Table

from effselect import progress, ranks
from effselect.cli import outcome
from effselect.runs.record import JsonObject
from effselect.runs.record_types import (
    InteractionsRecord,
    SelectRecord,
)
from effselect.runs.savings import headline
from effselect.runs.serving_figures import serving_sentences
from effselect.runs.summary import STAGES, caveats
from effselect.runs.wording import for_head, measure_name, measure_text, size_text

if TYPE_CHECKING:
    from effselect.runs.run import Comparison, Run

LISTED_INTERACTIONS = 3
SHOWN_MEASURES = {"auc": "AUC", "logloss": "logloss", "group_auc": "AUC per group", "mse": "MSE", "rmse": "RMSE"}


def printable(text: str) -> str:
    """Control characters spelled out, so that a name from the data cannot drive the terminal."""
    return "".join(char if char.isprintable() or char == "\n" else repr(char)[1:-1] for char in text)


def _console(*, stderr: bool = False) -> Console:
    return Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _Notes(logging.Handler):
    def __init__(self, console: Console) -> None:
        super().__init__()
        self.console = console

    def emit(self, record: logging.LogRecord) -> None:
        text = printable(record.getMessage())
        if record.levelno >= logging.WARNING:
            self.console.print(f"Warning: {text}", style="yellow")
        else:
            self.console.print(text)


@contextmanager
def live() -> Iterator[None]:
    """Show the library's notes and progress on standard error."""
    console = _console(stderr=True)
    bars = Progress(
        *Progress.get_default_columns(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not (console.is_terminal and ranks.is_first()),
        refresh_per_second=4,
    )

    @contextmanager
    def task(description: str, total: float | None) -> Iterator[progress.Advance]:
        bar = bars.add_task(printable(description).replace("[", r"\["), total=total)
        try:
            yield lambda amount: bars.advance(bar, amount)
        finally:
            bars.remove_task(bar)

    logger, notes = logging.getLogger("effselect"), _Notes(console)
    logger.setLevel(logging.INFO)
    if not ranks.is_first():  # all else is said by the first rank too
        notes.setLevel(logging.WARNING)
        notes.addFilter(logging.Filter("effselect.reading.formats.delimited"))
    logger.addHandler(notes)
    try:
        with bars, progress.shown_by(task):
            yield
    except KeyboardInterrupt:
        console.print("Interrupted. Nothing was replaced; the same command goes on from here.")
        raise
    finally:
        logger.removeHandler(notes)


def print_run(run: "Run", heading: str = "") -> None:
    if heading:
        _console().print(f"\n{heading}", style="bold underline")
    record = run.typed_record
    is_compressed = record.kind == "compress"
    table = _table("", "Base" if record.settings.get("base") else "Full", "Compressed" if is_compressed else "Selected")
    table.add_row("Values", f"{record.values.candidates:,}", f"{record.values.kept:,}")
    for name, before in vars(record.bytes["full"]).items():
        after = getattr(record.bytes["selected"], name)
        if before is not None:
            title = "Table, or lookup" if name == "table" and is_compressed else name.capitalize()
            table.add_row(title, size_text(before), size_text(after or 0))
    table.add_row("Total to serve", *(size_text(record.bytes[model].total) for model in ("full", "selected")))
    for head in record.head_names:
        for name, title in SHOWN_MEASURES.items():
            figures = {model: getattr(each.test.heads[head], name, None) for model, each in record.metrics.items()}
            if isinstance(figures.get("selected"), float):
                cells = (figures.get(model) for model in ("full", "selected"))
                texts = ("-" if cell is None else measure_text(cell, record.is_label(head)) for cell in cells)
                table.add_row(printable(f"Test {title}{for_head(head)}"), *texts)
    _print_result(run, table)


def print_interactions(run: "Run") -> None:
    best, models = (
        _table("Best of each order", "Score", "Kept"),
        _table("Model", "Test AUC", "Weights", "Rows per second"),
    )
    for fields, score, kept in (
        run.interactions.group_by("order", maintain_order=True)
        .head(LISTED_INTERACTIONS)
        .select("fields", "score", "kept")
        .rows()
    ):
        best.add_row(printable(" x ".join(fields)), f"{score:.3f}", "yes" * kept)
    assert isinstance(run.typed_record, InteractionsRecord)
    for model in run.typed_record.models:
        speed = f"{model.predicted_rows_per_second:,.0f}"
        models.add_row(model.name, f"{model.auc:.4f}", size_text(model.bytes.weights or 0), speed)
    _print_result(run, best, models)


def print_comparison(comparison: "Comparison") -> None:
    record = comparison.typed_record
    tables = []
    for head in record.head_names:
        gaps, is_label = record.against_full(head), record.is_label(head)
        table = _table("Method", "Model", "Keep", "Rows", measure_name(is_label) + for_head(head), "Against full")
        for mean in record.means:
            cell, against_full = (mean.method, mean.model, mean.keep), ""
            if gap := gaps.get(cell):
                value, margin = gap.measure
                against_full = f"{measure_text(value, is_label, '+')} +/- {measure_text(margin, is_label)}"
            table.add_row(*cell, f"{mean.values:,.0f}", measure_text(mean.measure(head), is_label), against_full)
        tables.append(table)
    _print_result(comparison, *tables)


def print_diff(fields: JsonObject) -> None:
    """`fields` is as in `outcome.of_diff`."""
    console, kinds = _console(), outcome.CHANGES
    table, lines = _table("Field", *map(str.capitalize, kinds)), []
    for field, changes in fields.items():
        table.add_row(printable(field), *(f"{changes[kind]:,}" for kind in kinds))
        for kind in kinds[:2]:
            if listed := ["(missing)" if value is None else repr(value) for value in changes[f"{kind}_values"]]:
                rest = changes[kind] - len(listed)
                lines.append(f"{field}, {kind}: {', '.join(listed)}" + (f" and {rest:,} more" if rest else ""))
    console.print(table)
    for line in lines:
        console.print(printable(line))


def _table(first: str, *others: str) -> Table:
    table = Table(first, box=None, pad_edge=False)
    for heading in others:
        table.add_column(printable(heading), justify="right")
    return table


def _print_result(result: "Run | Comparison", *tables: Table) -> None:
    outcome.add(outcome.of_result(result))
    record, console = result.typed_record, _console()
    stages = ", ".join(f"{STAGES[name].lower()} {seconds:.1f}" for name, seconds in record.stage_seconds.items())
    console.print()
    if isinstance(record, SelectRecord):
        console.print(printable(headline(record)), style="bold")
    console.print(printable(record.summary), style="bold")
    for table in tables:
        console.print(table)
    for line in (
        *filter(None, [serving_sentences(record)]),
        *caveats(record),
        f"Took {sum(record.stage_seconds.values()):.1f} s: {stages}.",
        f"Report: {result.report}",
    ):
        console.print(printable(line))
