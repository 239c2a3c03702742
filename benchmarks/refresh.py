"""Fourteen generated days: refreshing each day, against starting again on all days."""

import argparse
import time

import polars as pl
from harness import print_machine, print_table
from sklearn.metrics import roc_auc_score

import effselect
from effselect.reading.generated import ClickGenerator, GeneratedField, Interaction

DAYS = 14
CALM_DAYS = (5, 6, 11, 12)
GENERATOR = ClickGenerator(
    (
        GeneratedField("user", 100_000, 0.9, effect=0.4, turnover=0.02),
        GeneratedField("item", 20_000, effect=0.6, turnover=0.05),
        GeneratedField("campaign", 1000, effect=0.4, turnover=0.08),
        GeneratedField("site", 2000, effect=0.4),
        GeneratedField("device", 12, effect=0.3),
        GeneratedField("hour", 24, 0.2, effect=0.2),
        GeneratedField("item_url", 20_000, copy_of="item"),
        GeneratedField("session", 100_000, 0.7),
    ),
    (Interaction(("device", "hour"), 0.5), Interaction(("device", "site"), 0.3)),
)


def timed(data, **options):
    started = time.perf_counter()
    return effselect.select(data, **options), time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000, help="per day")
    parser.add_argument("--keep", default="4000")
    parser.add_argument("--hidden", default="400,400,400")
    parser.add_argument("--seed", type=int, default=100)
    arguments = parser.parse_args()
    options = {"label": "click", "keep": arguments.keep, "hidden": arguments.hidden}
    generator = ClickGenerator(GENERATOR.fields, GENERATOR.interactions, seed=arguments.seed)
    days = [
        generator.frame(arguments.rows, day, drift=sum(past not in CALM_DAYS for past in range(1, day + 1)))
        for day in range(DAYS + 1)
    ]
    print_machine()

    def next_day_auc(run, day):
        return f"{roc_auc_score(days[day + 1]['click'], run.predict(days[day + 1])):.4f}"

    run, rows = effselect.select(days[0], **options), []
    for day in range(1, DAYS):
        run, seconds = timed(days[day], previous=run.path)
        changed = f"{run.record['changes']['entered'] / len(run.vocabulary):.1%}"
        changed = changed if run.record["gate"]["passed"] else "previous model kept"
        rows.append(
            [f"{day + 1}{', no drift' * (day in CALM_DAYS)}", f"{seconds:.1f} s", next_day_auc(run, day), changed]
        )
    again, seconds = timed(pl.concat(days[:DAYS]), **options)
    rows.append([f"{DAYS}, starting again on all days", f"{seconds:.1f} s", next_day_auc(again, DAYS - 1), ""])
    print_table(["Day", "Time", "Next day's AUC", "Vocabulary replaced"], *rows)


if __name__ == "__main__":
    main()
