"""Test AUC of each method at equal table size.

Finished runs in --work are reused, so the parts can be run separately and then printed together.
"""

import argparse
from pathlib import Path
from statistics import fmean, stdev

import polars as pl
from harness import generated_file, print_machine, print_table

import effselect

METHODS = ["gain", "frequency", "mutual-information", "effselect", "frequency-hashing", "hashing", "random"]
BUDGETS = ["1%", "2%", "10%", "30%"]
HIDDEN = (128, 128)
# The two large sets take 87 and 58 trainings, so theirs are cut short alike.
MAX_EPOCHS = {"ml-1m": 5, "generated": 2}
# Methods were developed on seeds 0 to 9.
FIRST_SEED = 100
SPLITS = {"criteo": 10, "avazu": 10, "ml-1m": 3, "generated": 2}


def data_options(name: str, arguments: argparse.Namespace) -> dict:
    if name == "generated":
        return {"data": generated_file(arguments.work, 2_000_000), "label": "click"}
    return {"data": arguments.movielens if name == "ml-1m" else arguments.samples / name, "preset": name}


def paired(gaps: list[float]) -> str:
    return f"{fmean(gaps):+.4f} ± {stdev(gaps) / len(gaps) ** 0.5:.4f}"


def equal_size(name: str, data: dict, work: Path) -> None:
    shared = data | {"hidden": HIDDEN, "seed": FIRST_SEED, "seeds": SPLITS[name], "epochs": MAX_EPOCHS.get(name)}
    results = effselect.compare(methods=METHODS, keep=BUDGETS, out=work / f"{name}-methods", **shared).results

    def aucs(results: pl.DataFrame, method: str, keep: str) -> pl.Series:
        return results.filter(method=method, keep=keep).sort("seed")["auc"]

    rivals = {keep: max((aucs(results, method, keep) for method in METHODS[1:]), key=fmean) for keep in BUDGETS}
    full = aucs(results, "full", "100%")
    print_table(
        [f"{name}; full model {full.mean():.4f}", *BUDGETS],
        *([f"`{method}`", *(f"{aucs(results, method, keep).mean():.4f}" for keep in BUDGETS)] for method in METHODS),
        [
            "`gain` minus the best rival",
            *(paired(list(aucs(results, "gain", keep) - rivals[keep])) for keep in BUDGETS),
        ],
        ["`gain` minus the full model", *(paired(list(aucs(results, "gain", keep) - full)) for keep in BUDGETS)],
    )
    if name in ("criteo", "avazu"):
        more = pl.concat(
            [results, effselect.compare(methods="gain", keep="3%", out=work / f"{name}-3", **shared).results]
        )
        print_table(
            [name, "1%", "2%", "3%"],
            [
                "`gain` minus the best rival at 10%",
                *(paired(list(aucs(more, "gain", keep) - rivals["10%"])) for keep in ("1%", "2%", "3%")),
            ],
        )


def papers_setting(name: str, data: dict, work: Path) -> None:
    runs = (
        effselect.select(method="effselect", keep="10%", seed=seed, out=work / f"{name}-paper-{seed}", **data)
        for seed in range(FIRST_SEED, FIRST_SEED + SPLITS[name])
    )
    print(f"{name}: effselect at 10%, {fmean(run.metrics['selected']['test']['auc'] for run in runs):.4f}\n")


PARTS = {"equal-size": equal_size, "paper": papers_setting}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--samples", type=Path, help="holds criteo/train.txt and avazu/train.csv")
    parser.add_argument("--movielens", type=Path, help="holds ratings.dat and users.dat")
    parser.add_argument("--sets", nargs="+", choices=SPLITS, default=list(SPLITS))
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    arguments = parser.parse_args()
    print_machine()
    for part in arguments.parts:
        for name in arguments.sets:
            if part != "paper" or name in ("criteo", "avazu"):
                PARTS[part](name, data_options(name, arguments), arguments.work)


if __name__ == "__main__":
    main()
