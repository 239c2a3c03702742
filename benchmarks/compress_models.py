"""How small `compress_model` makes the tables of ordinary models, beside its rivals at the same loss of test AUC.

It needs benchmarks/requirements.txt. Each stage of each run is stored in --work, so an interrupted benchmark goes on
where it stopped. The tables show the sets and models for which every seed has the stages that they need.
"""

import argparse
import json
import logging
import math
import time
from itertools import product
from pathlib import Path
from statistics import fmean, geometric_mean

from harness import print_machine, print_table
from ordinary_models import RECIPES, Ordinary, auc, ordinary_model, time_epoch
from rivals import Point, rival_points

import effselect

# Compression was developed on seeds below 100.
SEEDS = (100, 101, 102)
MODELS = ("deepfm", "two_tower")
LIMIT = 0.001


def full_figures(run: Ordinary) -> dict:
    return {"auc": auc(run.model, run.test), "bytes": effselect.table_bytes(run.model)}


def our_figures(run: Ordinary) -> dict:
    """An epoch is timed, from up to 50 of its steps, just before and just after, so that both meet the same load."""
    before, started = time_epoch(run), time.perf_counter()
    result = effselect.compress_model(run.model, run.forward, train=run.train, valid=run.valid, output=run.output)
    seconds = time.perf_counter() - started
    return {
        "seconds": seconds,
        "epoch_seconds": (before + time_epoch(run)) / 2,
        "bytes": effselect.table_bytes(result.model),
        "loss": auc(run.model, run.test) - auc(result.model, run.test),
        "record": result.record,
    }


PARTS = {"full": full_figures, "rivals": rival_points, "compress": our_figures}


def path_of(work: Path, name: str, kind: str, seed: int, part: str) -> Path:
    return work / f"{name}-{kind}-{seed}-{part}.json"


def frontier(points: list[Point]) -> list[Point]:
    """The points that no other beats in both bytes and loss."""
    best: list[Point] = []
    for point in sorted(points, key=lambda point: (point.bytes, point.loss)):
        if not best or point.loss < best[-1].loss:
            best.append(point)
    return best


def rival_ratios(runs: list[dict], mean_loss: float) -> dict[str, float]:
    """Each rival's best ratio, as a geometric mean, from one point for each seed with at most this mean loss.

    The rivals are not searched for gains of AUC, so a loss below 0 asks only 0 of them.
    """
    ratios = {}
    for rival in runs[0]["rivals"]:
        # Leaving the table as it is loses nothing.
        points = (
            frontier([Point("fp32", run["full"]["bytes"], 0.0), *map(Point._make, run["rivals"][rival])])
            for run in runs
        )
        held = (choice for choice in product(*points) if fmean(point.loss for point in choice) <= max(mean_loss, 0))
        best = min(held, key=lambda choice: math.prod(point.bytes for point in choice))
        ratios[rival] = geometric_mean(run["full"]["bytes"] / at.bytes for run, at in zip(runs, best, strict=True))
    return ratios


def print_rivals(cases: dict[str, list[dict]], loss: float) -> None:
    ratios = {case: rival_ratios(runs, loss) for case, runs in cases.items()}
    columns = [(*by_rival.values(), max(by_rival.values())) for by_rival in ratios.values()]
    aucs = (f"{fmean(run['full']['auc'] for run in runs):.4f}" for runs in cases.values())
    print_table(
        [f"Rivals at a mean loss of {loss}", "Full AUC", *next(iter(ratios.values())), "Best"],
        *([case, full, *map(times, row)] for case, full, row in zip(cases, aucs, columns, strict=True)),
        ["Geometric mean", "", *(times(geometric_mean(column)) for column in zip(*columns, strict=True))],
    )


def print_ours(cases: dict[str, list[dict]]) -> None:
    rows, figures = [], []
    for case, runs in cases.items():
        ours = geometric_mean(run["full"]["bytes"] / run["compress"]["bytes"] for run in runs)
        loss = fmean(run["compress"]["loss"] for run in runs)
        epochs = fmean(run["compress"]["seconds"] / run["compress"]["epoch_seconds"] for run in runs)
        (rival, same), (limit_rival, at_limit) = (
            max(rival_ratios(runs, at).items(), key=lambda item: item[1]) for at in (loss, LIMIT)
        )
        figures.append((ours, same, at_limit, epochs))
        full = f"{fmean(run['full']['auc'] for run in runs):.4f}"
        beside = [f"{rival}, {times(same)}", f"{ours / same:.1f}x", f"{limit_rival}, {times(at_limit)}"]
        rows.append([case, full, times(ours), f"{loss:.4f}", *beside, f"{epochs:.1f}"])
    ours, same, at_limit, epochs = map(geometric_mean, zip(*figures, strict=True))
    rivals = ["Best rival at that loss", "Smaller than it by", f"Best rival at {LIMIT}"]
    print_table(
        ["", "Full AUC", "Smaller by", "Mean test loss", *rivals, "Time, in epochs"],
        *rows,
        ["Geometric mean", "", times(ours), "", times(same), f"{ours / same:.1f}x", times(at_limit), f"{epochs:.1f}"],
    )


def times(ratio: float) -> str:
    return f"{ratio:,.0f}x"


def stored(arguments: argparse.Namespace, *parts: str) -> dict[str, list[dict]]:
    """By set and model, each seed's figures by part, where none is missing."""
    cases = {}
    for name, kind in product(arguments.sets, arguments.models):
        runs = [{part: path_of(arguments.work, name, kind, seed, part) for part in parts} for seed in arguments.seeds]
        if all(path.exists() for run in runs for path in run.values()):
            cases[f"{name}, {kind}"] = [{part: json.loads(run[part].read_text()) for part in parts} for run in runs]
    return cases


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the models and the results")
    parser.add_argument("--samples", type=Path, required=True, help="holds criteo/ and larger/kuairand.parquet")
    parser.add_argument(
        "--larger", type=Path, required=True, help="holds bookcrossing.parquet and movielens_latest.parquet"
    )
    parser.add_argument("--sets", nargs="+", choices=RECIPES, default=list(RECIPES))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=MODELS)
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    parser.add_argument("--parts", nargs="*", choices=PARTS, default=list(PARTS), help="with none, it only prints")
    parser.add_argument("--again", action="store_true", help="replace these parts' stored results; models are kept")
    arguments = parser.parse_args()
    logging.getLogger("effselect").setLevel(logging.ERROR)
    print_machine()
    for name, kind, seed in product(arguments.sets, arguments.models, arguments.seeds):
        run = None
        for part in arguments.parts:
            path = path_of(arguments.work, name, kind, seed, part)
            if arguments.again or not path.exists():
                run = run or ordinary_model(name, kind, seed, arguments.work, arguments.samples, arguments.larger)
                path.write_text(json.dumps(PARTS[part](run)))
    if cases := stored(arguments, "full", "rivals"):
        print_rivals(cases, LIMIT / 2)
        print_rivals(cases, LIMIT)
    if cases := stored(arguments, *PARTS):
        print_ours(cases)


if __name__ == "__main__":
    main()
