"""What `effselect compress` saves on real sets, whether its gate keeps its promise, and what it costs.

`codes` and `rows` run on whole sets, split at random. `rows` also runs `select`, to compare their rows. `promise`
trains on part of a set and measures the shipped model's loss on many other rows, later ones where there is a time.
Each run's record is stored in --work, so an interrupted benchmark goes on where it stopped.
"""

import argparse
import json
import logging
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import geometric_mean

import numpy as np
from gate import FIRST_SEED, LIMIT, part_of, whole_set
from harness import print_machine, print_table

import effselect

SETS = ("criteo", "avazu", "bookcrossing", "kuairand", "ml-1m")
# Per set, the numbers of training rows.
PROMISE = {
    "criteo": (20_000, 40_000),
    "avazu": (10_000, 20_000),
    "bookcrossing": (100_000, 300_000),
    "kuairand": (30_000, 120_000),
    "movielens": (100_000, 300_000),
}
JOBS: dict[str, Callable[..., effselect.Run]] = {
    "codes": effselect.compress,
    "rows": partial(effselect.compress, form="rows"),
    "select": effselect.select,
}


def data_of(name: str, rows: int, seed: int, arguments: argparse.Namespace) -> tuple[object, dict]:
    if name == "ml-1m":
        return arguments.larger / name, {"preset": name}
    data, options = whole_set(name, arguments)
    if rows:
        data, options["test"] = part_of(data, rows, "time" in options, seed + rows)
    elif "time" in options:
        data = data.drop(options.pop("time"))
    return data, options


def records(job: str, name: str, arguments: argparse.Namespace, rows: int = 0) -> list[dict]:
    found = []
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        path = arguments.work / f"{job}-{name}-{rows}-{seed}-{'x'.join(map(str, arguments.hidden))}.json"
        if not path.exists():
            data, options = data_of(name, rows, seed, arguments)
            run = JOBS[job](data, dim=16, hidden=arguments.hidden, seed=seed, **options)
            path.write_text(json.dumps(run.record))
        found.append(json.loads(path.read_text()))
    return found


def ratio(runs: list[dict]) -> float:
    return geometric_mean(run["bytes"]["full"]["table"] / run["bytes"]["selected"]["lookup"] for run in runs)


def losses(runs: list[dict]) -> np.ndarray:
    return np.array([run["test_auc_drop"]["value"] for run in runs])


def mean_loss(runs: list[dict]) -> str:
    error = np.linalg.norm([run["test_auc_drop"]["error"] for run in runs]) / len(runs)
    return f"{losses(runs).mean():.4f} ± {error:.4f}"


def table_rows(runs: list[dict]) -> float:
    return geometric_mean(
        sum(run["layout"]["values"] + run["layout"]["hashed"]) + len(run["layout"]["values"]) for run in runs
    )


def print_codes(arguments: argparse.Namespace) -> None:
    table = [
        ["", "Test AUC, full", "fp32 rows", "Smaller by", "Mean test loss", "Seconds", "Epochs", "Of the training"]
    ]
    for name in (name for name in SETS if name in arguments.sets):
        runs = records("codes", name, arguments)
        seconds, training = (np.mean([run["seconds"][stage] for run in runs]) for stage in ("compress", "full"))
        epoch = np.mean([run["rows"]["train"] / run["training"]["rows_per_second"] for run in runs])
        auc = np.mean([run["metrics"]["full"]["test"]["auc"] for run in runs])
        size = np.mean([run["bytes"]["full"]["table"] for run in runs]) / 1e6
        times = [f"{seconds:.1f}", f"{seconds / epoch:.1f}", f"{seconds / training:.0%}"]
        table.append([name, f"{auc:.4f}", f"{size:.2f} MB", f"{ratio(runs):.1f}x", mean_loss(runs), *times])
    print_table(*table)


def print_rows(arguments: argparse.Namespace) -> None:
    table, fewer = [["", "Rows of select", "Its loss", "Shared rows", "Their loss", "Fewer by", "Bytes smaller by"]], []
    for name in (name for name in SETS if name in arguments.sets):
        selected, shared = (records(job, name, arguments) for job in ("select", "rows"))
        fewer.append(table_rows(selected) / table_rows(shared))
        cells = (cell for runs in (selected, shared) for cell in (f"{table_rows(runs):,.0f}", mean_loss(runs)))
        table.append([name, *cells, f"{fewer[-1]:.1f}x", f"{ratio(shared):.1f}x"])
    print_table(*table, ["Geometric mean", "", "", "", "", f"{geometric_mean(fewer):.1f}x", ""])


def print_promise(arguments: argparse.Namespace) -> None:
    by_set = {
        name: [run for rows in sizes for job in ("codes", "rows") for run in records(job, name, arguments, rows)]
        for name, sizes in PROMISE.items()
        if name in arguments.sets
    }
    table = [["", "Runs", "Expected loss", "Mean loss", "Worst", "Within the limit", "Stated confidence"]]
    for name, runs in (by_set | {"All": [run for some in by_set.values() for run in some]}).items():
        expected = np.mean([run["gate"]["auc_drop"]["expected"] for run in runs])
        figures = (f"{each:.4f}" for each in (expected, losses(runs).mean(), losses(runs).max()))
        stated = np.mean([run["gate"]["confidence"] for run in runs])
        table.append([name, str(len(runs)), *figures, str((losses(runs) <= LIMIT).sum()), f"{stated:.0%}"])
    print_table(*table)


PARTS = {"codes": print_codes, "rows": print_rows, "promise": print_promise}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the results")
    parser.add_argument("--samples", type=Path, required=True, help="holds criteo/, avazu/ and larger/kuairand.parquet")
    parser.add_argument(
        "--larger", type=Path, required=True, help="holds ml-1m/, bookcrossing.parquet and movielens_latest.parquet"
    )
    parser.add_argument("--sets", nargs="+", choices={*SETS, *PROMISE}, default={*SETS, *PROMISE})
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS))
    parser.add_argument("--hidden", type=lambda text: tuple(map(int, text.split(","))), default=(400, 400, 400))
    parser.add_argument("--first-seed", type=int, default=FIRST_SEED)
    parser.add_argument("--seeds", type=int, default=3)
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    logging.getLogger("effselect").setLevel(logging.ERROR)
    print_machine()
    for part in arguments.parts:
        PARTS[part](arguments)


if __name__ == "__main__":
    main()
