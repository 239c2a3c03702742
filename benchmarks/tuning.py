"""Validation AUC of each rival method, with one setting at its default and on either side of it."""

import argparse
from pathlib import Path

from harness import print_machine, print_table

import effselect

PACES = ("selector-pace", (0.25, 1, 4))
SELECTORS = (
    "autofield",
    "cae",
    "ip-cae-share",
    "ip-cae-sep",
    "ip-cae-fc",
    "ip-cae-diag",
    "adafs",
    "mvfs",
    "l2x",
    "optfs",
)
SETTINGS = [
    *((method, *PACES) for method in SELECTORS),
    ("optfs", "optfs-penalty", (0.25, 1, 4)),
    ("random-forest", "tree-depth", (6, 12, 24)),
    ("xgboost", "tree-depth", (2, 4, 8)),
]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the runs")
    parser.add_argument("--samples", type=Path, required=True, help="holds criteo/train.txt and avazu/train.csv")
    parser.add_argument("--sets", nargs="+", default=["criteo", "avazu"])
    arguments = parser.parse_args()
    print_machine()
    groups = [[f"{method}:{option}={value}" for value in values] for method, option, values in SETTINGS]
    for name in arguments.sets:
        results = effselect.compare(
            arguments.samples / name,
            preset=name,
            methods=[method for group in groups for method in group],
            keep="10%",
            hidden=(64, 64),
            seeds=1,
            out=arguments.work / f"{name}-tuning",
        ).results
        aucs = dict(results.select("method", "valid_auc").rows())
        print_table(
            [name, "Lower", "Default", "Higher"],
            *([group[1], *(f"{aucs[own]:.4f}" for own in group)] for group in groups),
        )


if __name__ == "__main__":
    main()
