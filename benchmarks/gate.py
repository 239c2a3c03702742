"""Whether the gate keeps its promise, what it keeps, and what it costs.

`promise` trains on part of a set and measures the shipped model's loss on many other rows. `shares` runs on whole sets.
Each run's figures are stored in --work, so an interrupted benchmark goes on where it stopped.
"""

import argparse
import json
import logging
import sys
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl
from harness import generated_file, print_machine, print_table

import effselect
from effselect.dataset import RowMap
from effselect.models.options import ModelOptions
from effselect.reading.options import DataOptions
from effselect.reading.read import read
from effselect.training.evaluation import evaluate
from effselect.training.trainer import Trainer

LIMIT = 0.001
# The gate was developed on seeds below 100.
FIRST_SEED = 100
# Per set, the runs at each number of training rows.
PROMISE = {
    "criteo": {10_000: 4, 20_000: 4, 40_000: 6},
    "avazu": {10_000: 6, 20_000: 6},
    "bookcrossing": {30_000: 3, 100_000: 4, 300_000: 3, 900_000: 2},
    "kuairand": {30_000: 4, 60_000: 4, 120_000: 4},
    "movielens": {30_000: 4, 100_000: 4, 300_000: 2, 1_000_000: 2},
}
SHARES = {"criteo": 5, "avazu": 5, "bookcrossing": 2, "kuairand": 2, "generated": 1}
TRUTH_ROWS = 150_000
KUAIRAND_IGNORED = (
    "date hourmin upload_dt is_like is_follow is_comment is_forward is_hate is_profile_enter long_view "
    "play_time_ms profile_stay_time comment_stay_time"
)


def whole_set(name: str, arguments: argparse.Namespace) -> tuple[pl.DataFrame, dict]:
    """The rows, in the order of time where they have one, and the options that read them."""
    if name == "criteo":
        columns = ["label", *(f"I{n}" for n in range(1, 14)), *(f"C{n}" for n in range(1, 27))]
        path = arguments.samples / "criteo/train.txt"
        rows = pl.read_csv(path, separator="\t", has_header=False, new_columns=columns, infer_schema=False)
        return rows, {"preset": name}
    if name == "avazu":
        return pl.read_csv(arguments.samples / "avazu/train.csv", infer_schema=False), {"preset": name}
    if name == "generated":
        return pl.read_csv(generated_file(arguments.larger, 2_000_000), infer_schema=False), {"label": "click"}
    if name == "bookcrossing":
        rows = pl.read_parquet(arguments.larger / "bookcrossing.parquet")
        return rows.with_columns(pl.col("rating") > 0), {"label": "rating", "categorical": ["user_id", "isbn"]}
    if name == "kuairand":
        rows = pl.read_parquet(arguments.samples / "larger/kuairand.parquet").drop(KUAIRAND_IGNORED.split())
        ids = ["user_id", "video_id", "author_id", "music_id"]
        return rows.sort("time_ms"), {
            "label": "is_click",
            "time": "time_ms",
            "multi_valued": "tag=,",
            "categorical": ids,
        }
    rows = pl.scan_parquet(arguments.larger / "movielens_latest.parquet").tail(4_000_000).collect()
    options = {"label": "rating", "time": "timestamp", "categorical": ["userId", "movieId"]}
    return rows.with_columns(pl.col("rating") >= 4), options


def part_of(rows: pl.DataFrame, training_rows: int, is_timed: bool, seed: int) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The job's rows, of which a tenth will validate, and those that tell the truth: later ones, if there is a time."""
    given = round(training_rows / 0.9)
    truth = min(len(rows) - given, 60_000 if is_timed and len(rows) < 1_000_000 else TRUTH_ROWS)
    if is_timed:
        rows = rows[int(np.random.default_rng(seed).integers(len(rows) - given - truth + 1)) :]
    else:
        rows = rows.sample(fraction=1, shuffle=True, seed=seed)
    return rows[:given], rows[given : given + truth]


def one_run(data: pl.DataFrame, options: dict, hidden: tuple[int, ...], *, anew: bool) -> dict:
    run = effselect.select(data, hidden=hidden, **options)
    record = run.record
    figures = {
        "kept": record["values"]["kept"] / record["values"]["candidates"],
        "loss": record["test_auc_drop"]["value"],
        "error": record["test_auc_drop"]["error"],
        "confidence": record["gate"]["confidence"],
        "trainings": sum(record["seconds"].values()) / record["seconds"]["full"],
    }
    if anew:
        dataset = read(data, DataOptions(**options))
        kept = dataset.layout.value_mask()
        kept[kept] = run.scores["kept"].to_numpy()
        trainer = Trainer(ModelOptions(hidden=hidden), seed=options["seed"] + 1000)
        full, smaller = (
            evaluate(trainer.fit(seen).model, seen.test, trainer.device).only.auc()
            for seen in (dataset, RowMap.keeping(dataset.layout, kept).apply(dataset))
        )
        figures["anew"] = full - smaller
    return figures


def results(part: str, arguments: argparse.Namespace) -> Iterator[dict]:
    started, seed = time.monotonic(), arguments.first_seed
    plan = PROMISE if part == "promise" else {name: {0: runs} for name, runs in SHARES.items()}
    for name in (name for name in plan if name in arguments.sets):
        whole = None
        for rows, number in ((rows, number) for rows, runs in plan[name].items() for number in range(runs)):
            path = arguments.work / f"{part}-{name}-{rows}-{seed + number}-{'x'.join(map(str, arguments.hidden))}.json"
            if number >= arguments.most_runs:
                continue
            if not path.exists():
                if time.monotonic() - started > arguments.seconds:
                    sys.exit("Out of time. Run it again to go on.")
                data, options = whole = whole or whole_set(name, arguments)
                options = options | {"seed": seed + number}
                if rows:
                    data, options["test"] = part_of(data, rows, "time" in options, options["seed"] + rows)
                path.write_text(json.dumps(one_run(data, options, arguments.hidden, anew=bool(rows))))
            yield {"set": name, "rows": rows} | json.loads(path.read_text())


def print_promise(runs: pl.DataFrame) -> None:
    def row(name: str, some: pl.DataFrame) -> list[str]:
        loss, anew = some["loss"], some["anew"]
        return [
            name,
            str(len(some)),
            f"{some['kept'].mean():.0%}",
            f"{loss.mean():.4f}",
            f"{loss.max():.4f}",
            f"{some['error'].mean():.4f}",
            f"{(loss <= LIMIT).sum()}",
            f"{some['confidence'].mean():.0%}",
            f"{anew.mean():.4f} ± {(anew.std() or 0) / len(some) ** 0.5:.4f}",
            f"{some['trainings'].mean():.1f}",
        ]

    header = ["Runs", "Kept", "Mean loss", "Worst", "Error of a loss", "Held", "Stated", "Trained anew", "Trainings"]
    by_set = [row(name, some) for (name,), some in runs.group_by("set", maintain_order=True)]
    print_table(
        ["", *header], *by_set, row("All", runs), row("Those that dropped values", runs.filter(pl.col("kept") < 1))
    )
    by_size = runs.group_by("set", "rows", maintain_order=True)
    print_table(["", *header], *(row(f"{name}, {rows:,}", some) for (name, rows), some in by_size))


def print_shares(runs: pl.DataFrame) -> None:
    print_table(
        ["", "Runs", "Kept, mean (range)", "Mean loss on the test rows", "Trainings"],
        *(
            [
                name,
                str(len(some)),
                f"{some['kept'].mean():.1%} ({some['kept'].min():.0%} to {some['kept'].max():.0%})",
                f"{some['loss'].mean():.4f} ± {some['error'].mean() / len(some) ** 0.5:.4f}",
                f"{some['trainings'].mean():.1f}",
            ]
            for (name,), some in runs.group_by("set", maintain_order=True)
        ),
    )


PARTS = {"promise": print_promise, "shares": print_shares}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--samples", type=Path, required=True, help="holds criteo/, avazu/ and larger/kuairand.parquet")
    parser.add_argument(
        "--larger", type=Path, required=True, help="holds bookcrossing.parquet and movielens_latest.parquet"
    )
    parser.add_argument("--sets", nargs="+", choices=PROMISE | SHARES, default=list(PROMISE | SHARES))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--hidden", type=lambda text: tuple(map(int, text.split(","))), default=(64, 64))
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--most-runs", type=int, default=100, help="for each set and size")
    parser.add_argument("--seconds", type=float, default=np.inf, help="start no run after this long")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    logging.getLogger("effselect").setLevel(logging.ERROR)
    print_machine()
    for part in arguments.parts:
        PARTS[part](pl.DataFrame(list(results(part, arguments))))


if __name__ == "__main__":
    main()
