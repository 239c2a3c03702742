"""How long a compressed ordinary model takes to predict, as a multiple of the original's time.

It needs benchmarks/requirements.txt. The compressed models are kept in --work. Both models take turns on the same
held-out batches. Each cell has the median ratio of such a pair of turns, and the original's time for a batch.
"""

import argparse
import logging
import time
from itertools import product
from pathlib import Path
from statistics import median

import torch
from harness import print_machine, print_table
from ordinary_models import Ordinary, ordinary_model
from torch import Tensor, nn

import effselect

CASES = ("criteo-deepfm", "bookcrossing-deepfm", "kuairand-two_tower", "bookcrossing-two_tower", "kuairand-din")
FORMS, BATCH_ROWS = ("codes", "rows"), (1, 500, 10_000)
MOST_BATCHES = 20


def folder_parser(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    for name in ("--work", "--samples", "--larger"):
        parser.add_argument(name, type=Path, required=True, help="as for compress_models.py")
    return parser


def compressed(run: Ordinary, form: str, folder: Path) -> nn.Module:
    if not folder.exists():
        options = {"train": run.train, "valid": run.valid, "output": run.output, "form": form}
        effselect.compress_model(run.model, run.forward, **options).save(folder)
    return effselect.load_shrunk(run.model, folder)


def batches_of(run: Ordinary, rows: int) -> list[dict[str, Tensor]]:
    held_out = [ids for ids, _ in run.valid + run.test]
    columns = {name: torch.cat([ids[name] for ids in held_out]) for name in held_out[0]}
    count = min(MOST_BATCHES, len(next(iter(columns.values()))) // rows)
    return [{name: ids[n * rows : (n + 1) * rows] for name, ids in columns.items()} for n in range(count)]


@torch.no_grad()
def seconds(model: nn.Module, batches: list[dict[str, Tensor]]) -> float:
    started = time.perf_counter()
    for batch in batches:
        model(batch)
    return (time.perf_counter() - started) / len(batches)


def compared(original: nn.Module, smaller: nn.Module, batches: list[dict[str, Tensor]]) -> str:
    """For a second, after a turn that warms both up."""
    seconds(original, batches), seconds(smaller, batches)
    turns, end = [], time.perf_counter() + 1
    while time.perf_counter() < end or len(turns) < 5:
        turns.append((seconds(original, batches), seconds(smaller, batches)))
    return f"{median(new / old for old, new in turns):.2f}x {1000 * median(old for old, _ in turns):.3g} ms"


def main() -> None:
    parser = folder_parser(__doc__)
    parser.add_argument("--cases", nargs="+", default=CASES, help="each as SET-MODEL")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments, rows = parser.parse_args(), []
    logging.getLogger("effselect").setLevel(logging.ERROR)
    torch.set_num_threads(arguments.threads)
    print_machine()
    for case in arguments.cases:
        run = ordinary_model(*case.split("-"), 0, arguments.work, arguments.samples, arguments.larger)
        models = [compressed(run, form, arguments.work / f"{case}-0-{form}") for form in FORMS]
        pairs = product(models, [batches_of(run, rows) for rows in BATCH_ROWS])
        rows.append([case, *(compared(run.model, smaller, batches) for smaller, batches in pairs)])
    print_table(["", *(f"{form}, {rows:,}" for form, rows in product(FORMS, BATCH_ROWS))], *rows)


if __name__ == "__main__":
    main()
