"""KuaiRand: each head of one model for four targets, against a model trained for that target alone."""

import argparse
import sys
from pathlib import Path
from statistics import fmean

import polars as pl
from harness import print_machine, print_table

import effselect

LABELS = ["is_click", "long_view", "is_like"]
NUMBER = "log_play_time"
OTHER_OUTCOMES = [
    *("is_follow", "is_comment", "is_forward", "is_hate", "is_profile_enter"),
    *("play_time_ms", "profile_stay_time", "comment_stay_time"),
]


def measured(rows: pl.DataFrame, targets: list[str], seed: int, hidden: str) -> dict[str, float]:
    """Each label's test AUC, and the number's mean squared error."""
    run = effselect.select(
        rows,
        ignore=[name for name in (*LABELS, NUMBER, *OTHER_OUTCOMES) if name not in targets],
        label=[name for name in targets if name != NUMBER] or None,
        regression=[name for name in targets if name == NUMBER],
        time="time_ms",
        multi_valued="tag=,",
        keep="100%",
        method="frequency",  # everything is kept, so the scores decide nothing
        hidden=hidden,
        seed=seed,
    )
    print(f"Seed {seed}, {', '.join(targets)}: {run.record['rows']}", file=sys.stderr)
    test = run.metrics["selected"]["test"]
    heads = test.get("heads", {targets[0]: test})
    return {name: figures["mse" if name == NUMBER else "auc"] for name, figures in heads.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("path", type=Path, help="kuairand.parquet")
    parser.add_argument("--hidden", default="64,64")
    parser.add_argument("--seeds", type=int, nargs="+", default=[100, 101, 102])
    arguments = parser.parse_args()
    rows = pl.read_parquet(arguments.path).with_columns(pl.col("play_time_ms").log1p().alias(NUMBER))
    # Which rows count as copies depends on the targets, and all models must get the same rows.
    rows, targets = (
        rows.unique(["user_id", "video_id", "time_ms"], keep="first", maintain_order=True),
        [*LABELS, NUMBER],
    )
    print_machine()

    together = [measured(rows, targets, seed, arguments.hidden) for seed in arguments.seeds]
    table = []
    for name in targets:
        alone = [measured(rows, [name], seed, arguments.hidden)[name] for seed in arguments.seeds]
        shared = [figures[name] for figures in together]
        pairs = zip(shared, alone, strict=True)
        gaps = [one / other - 1 if name == NUMBER else one - other for one, other in pairs]
        form, measure = ("{:+.2%}", "MSE") if name == NUMBER else ("{:+.4f}", "AUC")
        means = [f"{fmean(alone):.4f}", f"{fmean(shared):.4f}", form.format(fmean(gaps))]
        table.append([f"`{name}`, {measure}", *means, ", ".join(map(form.format, gaps))])
    print_table(["Target", "Alone", "Together", "Difference", "By seed"], *table)


if __name__ == "__main__":
    main()
