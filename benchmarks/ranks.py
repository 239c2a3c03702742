"""One rank on one core against two ranks on two, and the bytes that a training step exchanges. Needs taskset."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np
from harness import generated_file, measure, print_machine, print_table

from effselect.reading.options import DataOptions
from effselect.reading.read import read
from effselect.training.trainer import Trainer

BATCH_SIZE = 16_384
MACHINES = 8
LAUNCHERS = {
    "One rank": ["taskset", "--cpu-list", "0", sys.executable],
    "Two ranks": [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"],
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the generated rows")
    data = generated_file(parser.parse_args().work, 2_000_000)
    print_machine()
    os.environ |= {"OMP_NUM_THREADS": "1", "GLOO_SOCKET_IFNAME": "lo"}
    figures = []
    for launcher in LAUNCHERS.values():
        with tempfile.TemporaryDirectory() as folder:
            options = ("--label", "click", "--keep", "2%", "--epochs", 1, "--out", out := Path(folder, "run"))
            seconds = measure(*launcher, "-m", "effselect", "select", data, *options).seconds
            record = json.loads((out / "run.json").read_text())
            del record["seconds"]["one_row"]
            figures.append(record["seconds"] | {"start to finish": seconds})
            print(record["summary"])
    one, two = figures
    print_table(
        ["", *LAUNCHERS, "Ratio"],
        *([name, f"{one[name]:.1f} s", f"{two[name]:.1f} s", f"{one[name] / two[name]:.2f}x"] for name in one),
    )

    dataset = read(data, DataOptions(label="click"))
    model, rows = (
        Trainer().build(dataset.layout),
        next(dataset.train.shuffled_rows(BATCH_SIZE, np.random.default_rng(0))),
    )
    touched = len(np.unique(dataset.train.batch(rows[::MACHINES]).ids))
    print(
        f"At batch {BATCH_SIZE:,} on {MACHINES} ranks, with every value kept, a rank touches {touched:,} rows, "
        f"{touched * 4 * (model.table.shape[1] + 1):,} bytes. The backbone's gradient is "
        f"{4 * (model.parameter_count - model.table.numel()):,} bytes, and the table {model.table.nbytes:,}."
    )


if __name__ == "__main__":
    main()
