"""Fourteen days of `compress --previous`: each day's loss against its uncompressed model, on the next day's rows."""

import argparse
import os
import time
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl
from harness import print_machine, print_table
from refresh import DAYS, GENERATOR
from sklearn.metrics import roc_auc_score

import effselect
from effselect.errors import GateError

DAY_SECONDS = 86_400


def movielens_days(path: Path, history_rows: int) -> tuple[list[pl.DataFrame], dict]:
    """The first run has `history_rows` ratings. Each of the last whole days follows by itself."""
    ratings = pl.read_parquet(path).tail(history_rows + 200_000)
    ratings = ratings.select("userId", "movieId", "timestamp", liked=(pl.col("rating") >= 4).cast(pl.Int8))
    day = ratings["timestamp"] // DAY_SECONDS
    first = day.max() - DAYS - 1
    days = [
        ratings.filter(day < first).tail(history_rows),
        *(ratings.filter(day == first + n) for n in range(DAYS + 1)),
    ]
    return days, {"label": "liked", "time": "timestamp", "categorical": ["userId", "movieId"]}


def kuairand_days() -> tuple[list[pl.DataFrame], dict]:
    """Its 14 days leave 12 to carry forward over."""
    log = pl.read_parquet(Path(os.environ["EFFSELECT_DATA"], "larger", "kuairand.parquet")).sort("date", "time_ms")
    ids = ["user_id", "video_id", "author_id", "tab"]
    days = [day.select(*ids, "is_click", "time_ms") for day in log.partition_by("date", maintain_order=True)]
    return days, {"label": "is_click", "time": "time_ms", "categorical": ids}


def generated_days(rows: int) -> tuple[list[pl.DataFrame], dict]:
    return [GENERATOR.frame(rows, day, drift=day) for day in range(DAYS + 2)], {"label": "click"}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", help="generated, kuairand, or MovieLens latest's ratings as Parquet, in order of time")
    parser.add_argument("--rows", type=int, default=30_000, help="per generated day")
    parser.add_argument("--history", type=int, default=1_000_000, help="the rows of MovieLens's first run")
    parser.add_argument("--hidden", default="64,64")
    arguments = parser.parse_args()
    if arguments.data == "generated":
        days, roles = generated_days(arguments.rows)
    else:
        is_kuairand = arguments.data == "kuairand"
        days, roles = kuairand_days() if is_kuairand else movielens_days(Path(arguments.data), arguments.history)
    print_machine()
    run, rows, losses = None, [], []
    for number, (today, tomorrow) in enumerate(pairwise(days)):
        started = time.perf_counter()
        try:
            run = effselect.compress(today, **({"previous": run} if run else {"hidden": arguments.hidden, **roles}))
            gate = run.record.get("refresh_gate")
            outcome = "trained" if not gate else "refreshed" if gate["passed"] else "stays"
        except GateError as error:
            outcome = f"refused: {error}"
        seconds, labels, sizes = time.perf_counter() - started, tomorrow[roles["label"]], run.record["bytes"]
        full, compressed = (roc_auc_score(labels, model.predict(tomorrow)) for model in (run.uncompressed, run))
        losses.append(full - compressed)
        row = [number, f"{len(today):,}", f"{seconds:.1f} s", outcome, f"{sizes['full']['table']:,}"]
        rows.append([*map(str, row), f"{sizes['selected']['lookup']:,}", f"{full:.4f}", f"{losses[-1]:+.5f}"])
        if not number:
            stages = run.record["seconds"]
            print(f"Evidence took {stages['evidence'] / sum(stages.values()):.1%} of the first run: {stages}")
    print_table(["Day", "Rows", "Time", "Full model", "Its bytes", "Lookup", "Its next day's AUC", "AUC lost"], *rows)
    daily = np.array(losses[1:])
    print(f"After the first run: mean {daily.mean():.5f}, worst {daily.max():.5f}, {(daily > 0.001).sum()} over 0.001")


if __name__ == "__main__":
    main()
