"""What `tune="all"` gains on ordinary models: bytes at the default tolerance, and AUC at a very small size.

It needs benchmarks/requirements.txt.
"""

import time

from compressed_speed import folder_parser
from harness import print_machine, print_table
from ordinary_models import auc, ordinary_model

import effselect

CASES = (("kuairand", "two_tower"), ("bookcrossing", "deepfm"))


def main() -> None:
    arguments, rows = folder_parser(__doc__).parse_args(), []
    print_machine()
    for name, kind in CASES:
        run = ordinary_model(name, kind, 0, arguments.work, arguments.samples, arguments.larger)
        for size in (None, "1000x"):
            rows.append([f"{name}, {kind}", size or "default"])
            for tune in ("tables", "all"):
                started = time.process_time()
                smaller = effselect.compress_model(
                    run.model, run.forward, train=run.train, valid=run.valid, output=run.output, size=size, tune=tune
                ).model
                seconds, loss = time.process_time() - started, auc(run.model, run.test) - auc(smaller, run.test)
                rows[-1].append(f"{effselect.table_bytes(smaller) / 1000:.1f} kB, {loss:.4f}, {seconds:.0f} s")
    print_table(["Bytes, test AUC lost, processor time", "size", 'tune="tables"', 'tune="all"'], *rows)


if __name__ == "__main__":
    main()
