"""Time effselect beside torch-rechub, on the same 2 million generated rows and the same split."""

import argparse
import json
import tempfile
from itertools import islice
from pathlib import Path

from harness import effselect, generated_file, measure, print_machine, print_table, select

SPLIT_ROWS = {"train": 1_600_000, "valid": 200_000, "test": 200_000}


def split_files(whole: Path, folder: Path) -> list[Path]:
    paths = [folder / f"{name}.csv" for name in SPLIT_ROWS]
    with whole.open("rb") as lines:
        header = next(lines)
        for path, rows in zip(paths, SPLIT_ROWS.values(), strict=True):
            with path.open("wb") as file:
                file.write(header)
                file.writelines(islice(lines, rows))
    return paths


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has torch-rechub")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the generated rows")
    arguments = parser.parse_args()
    whole = generated_file(arguments.work, sum(SPLIT_ROWS.values()))
    print_machine()
    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        folder = Path(name)
        train, valid, test = split_files(whole, folder)
        data = (train, "--valid", valid, "--test", test)
        select(folder / "compiling", generated_file(folder, 20_000), "--keep", "2%", "--epochs", 1)

        peer_process = measure(arguments.peer_python, Path(__file__).with_name("peer_rechub.py"), train, valid, test)
        peer = json.loads(peer_process.output.splitlines()[-1])
        rows = [
            [
                "torch-rechub",
                f"{peer['read']:.1f} s",
                f"{peer['epoch']:.1f} s",
                f"{peer_process.peak_bytes / 1e9:.2f} GB",
                f"{peer['auc']:.4f}",
            ]
        ]
        for precision in ("bf16", "fp32"):
            one_epoch = ("--method", "frequency", "--keep", "100%", "--epochs", 1, "--batch-size", 10_000)
            process, record = select(folder / precision, *data, *one_epoch, "--precision", precision)
            read, epoch = record["seconds"]["read"], record["rows"]["train"] / record["training"]["rows_per_second"]
            rows.append(
                [
                    f"effselect, {precision}",
                    f"{read:.1f} s ({peer['read'] / read:.1f}x)",
                    f"{epoch:.1f} s ({peer['epoch'] / epoch:.1f}x)",
                    f"{process.peak_bytes / 1e9:.2f} GB ({process.peak_bytes / peer_process.peak_bytes:.0%})",
                    f"{record['metrics']['selected']['test']['auc']:.4f}",
                ]
            )
        print_table(["", "Read and encode", "One epoch", "Peak memory", "Test AUC"], *rows)

        rows = []
        for options, epochs in ((["--keep", "2%", "--no-retrain"], 1), ([], 3)):
            process, record = select(folder / f"job-{epochs}", *data, *options)
            against = peer["read"] + epochs * peer["epoch"]
            rows.append(
                [f"`{' '.join(['select', *options])}`", f"{process.seconds:.1f} s", f"{against:.1f} s with {epochs}"]
            )
            print(record["summary"], record["seconds"], "\n")
        help_seconds = min(effselect("--help").seconds for _ in range(5))
        print_table(
            ["Command", "Start to finish", "The peer's reading and epochs"],
            *rows,
            ["`--help`", f"{help_seconds:.2f} s", ""],
        )


if __name__ == "__main__":
    main()
