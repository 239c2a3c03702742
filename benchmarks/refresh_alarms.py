"""Refreshes over real periods: whether any raises an alarm, and the next period's AUC beside training anew."""

import argparse
import logging
from pathlib import Path

import polars as pl
from harness import print_machine, print_table
from sklearn.metrics import roc_auc_score

import effselect

KUAIRAND_LEFT_OUT = [
    "date",
    "hourmin",
    "is_like",
    "is_follow",
    "is_comment",
    "is_forward",
    "is_hate",
    "is_profile_enter",
    "long_view",
    "play_time_ms",
    "profile_stay_time",
    "comment_stay_time",
]


def movielens(path: Path, every: str, count: int, skipped: int) -> tuple[list[pl.DataFrame], dict]:
    """The `count` periods that end `skipped` before the data does."""
    time = pl.from_epoch("timestamp")
    rows = pl.scan_parquet(path).select(
        "userId", "movieId", click=(pl.col("rating") >= 4).cast(pl.Int8), time=time, period=time.dt.truncate(every)
    )
    periods = rows.select(pl.col("period").unique().sort()).collect()["period"][-count - skipped :][:count]
    rows = rows.filter(pl.col("period").is_between(periods[0], periods[-1])).collect()
    options = {"label": "click", "time": "time", "categorical": ["userId", "movieId"]}
    return rows.partition_by("period", include_key=False), options


def kuairand(path: Path) -> tuple[list[pl.DataFrame], dict]:
    rows = pl.read_parquet(path).sort("time_ms").rename({"is_click": "click"})
    options = {"label": "click", "time": "time_ms", "ignore": KUAIRAND_LEFT_OUT, "multi_valued": "tag=,"}
    return rows.partition_by("date"), options | {"categorical": ["user_id", "video_id", "author_id", "music_id"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds movielens_latest.parquet or kuairand.parquet")
    parser.add_argument("data", choices=["movielens_latest", "kuairand"])
    parser.add_argument("--refreshes", type=int, default=24, help="for MovieLens")
    parser.add_argument("--period", default="1mo", help="for MovieLens, as Polars writes durations")
    parser.add_argument("--skip", type=int, default=0, help="periods to leave out at the end of MovieLens")
    parser.add_argument("--anew-every", type=int, default=6, help="train on all periods so far after this many")
    parser.add_argument("--keep", default="5000")
    parser.add_argument("--hidden", default="64,64")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    path = arguments.folder / f"{arguments.data}.parquet"
    if arguments.data == "kuairand":
        periods, options = kuairand(path)
    else:
        periods, options = movielens(path, arguments.period, arguments.refreshes + 1, arguments.skip)
    options |= {"keep": arguments.keep, "hidden": arguments.hidden}
    print_machine()

    def next_auc(run, number):
        if number + 1 == len(periods):
            return ""
        return f"{roc_auc_score(periods[number + 1]['click'], run.predict(periods[number + 1])):.4f}"

    first = run = effselect.select(periods[0], **options)
    rows = []
    for number in range(1, len(periods)):
        try:
            run = effselect.select(periods[number], previous=run)
            outcome = "replaced" if run.record["gate"]["passed"] else "kept"
        except effselect.GateError as error:
            outcome = f"ALARM: {' '.join(str(error).split())}"
        anew = ""
        if (len(periods) - 2 - number) % arguments.anew_every == 0 and number + 1 < len(periods):
            anew = next_auc(effselect.select(pl.concat(periods[: number + 1]), **options), number)
        rows.append([str(number), f"{len(periods[number]):,}", outcome, next_auc(run, number), anew])
        rows[-1].append(next_auc(first, number))
    print_table(["Refresh", "Rows", "Model", "Next period's AUC", "Trained anew", "Never refreshed"], *rows)


if __name__ == "__main__":
    main()
