"""Time and memory of `select --keep 2%`, `predict` and `encode` as the rows grow."""

import argparse
import tempfile
from pathlib import Path

from harness import effselect, generated_file, print_machine, print_table, select


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options are passed to select.")
    parser.add_argument("--work", type=Path, required=True, help="a folder with 0.7 GB free per million rows")
    parser.add_argument("--millions", type=int, nargs="+", default=[2, 20])
    parser.add_argument("--no-streaming", action="store_true", help="leave predict and encode out")
    arguments, options = parser.parse_known_args()
    print_machine()
    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        folder, columns = Path(name), []
        for millions in arguments.millions:
            data = generated_file(arguments.work, millions * 10**6)
            process, record = select(folder / str(millions), data, "--keep", "2%", *options, cache=folder / "cache")
            column = {
                "": f"{millions} million",
                "Candidates": f"{record['values']['candidates']:,}",
                **{
                    stage.capitalize(): f"{seconds:.1f} s"
                    for stage, seconds in record["seconds"].items()
                    if stage != "one_row"
                },
                "Epochs": f"{record['training']['curve'][-1]['epoch']:.1f}",
                "Test AUC": f"{record['metrics']['selected']['test']['auc']:.4f}",
                "Memory of `select`": f"{process.peak_anonymous_bytes / 1e9:.2f} GB",
            }
            # Always with the first run, so that only the number of rows differs.
            for command in () if arguments.no_streaming else ("predict", "encode"):
                process = effselect(command, folder / str(arguments.millions[0]), data, "--out", folder / "out.parquet")
                column[f"`{command}`"] = f"{process.seconds:.0f} s, {process.peak_anonymous_bytes / 1e9:.2f} GB"
            columns.append(column)
            print_table(*([label, *(own[label] for own in columns)] for label in column))


if __name__ == "__main__":
    main()
