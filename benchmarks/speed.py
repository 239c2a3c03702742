"""Time effselect beside torch-rechub, on the same 2 million generated rows and the same split."""

import argparse
import tempfile
from pathlib import Path

from harness import effselect, generated_file, peer, print_machine, print_table, select, split_files

ONE_EPOCH = ("--method", "frequency", "--keep", "100%", "--epochs", 1, "--batch-size", 10_000)
VARIANTS = ("dcn:bf16", "dcn:fp32", "deepfm:bf16", "masknet:bf16")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peer-python", required=True, help="a Python that has torch-rechub")
    parser.add_argument("--work", type=Path, required=True, help="a folder for the generated rows")
    arguments = parser.parse_args()
    whole = generated_file(arguments.work, 2_000_000)
    print_machine()
    with tempfile.TemporaryDirectory(dir=arguments.work) as name:
        folder = Path(name)
        files = train, valid, test = split_files(whole, folder)
        data = (train, "--valid", valid, "--test", test)
        for model in ("dcn", "deepfm"):
            select(
                folder / f"compiling {model}",
                generated_file(folder, 40_000),
                "--keep",
                "2%",
                "--epochs",
                1,
                "--model",
                model,
            )

        # The DCN alone first, so that the peer's memory is that of one model.
        peer_process, theirs = peer(arguments.peer_python, files, "dcn:fp32")
        theirs = (
            peer(
                arguments.peer_python, files, "dcn:bf16", "deepfm:fp32", "deepfm:bf16", "masknet:fp32", "masknet:bf16"
            )[1]
            | theirs
        )
        rows = []
        for variant in VARIANTS:
            model, precision = variant.split(":")
            process, record = select(folder / variant, *data, *ONE_EPOCH, "--model", model, "--precision", precision)
            epoch = record["rows"]["train"] / record["training"]["rows_per_second"]
            peers = [theirs[f"{model}:{own}"] for own in ("fp32", "bf16")]
            aucs = f"{record['metrics']['selected']['test']['auc']:.4f} against {peers[0]['auc']:.4f}"
            rows.append(
                [
                    f"{model}, {precision}",
                    f"{epoch:.1f} s",
                    *(f"{own['epoch']:.1f} s ({own['epoch'] / epoch:.1f}x)" for own in peers),
                    aucs,
                ]
            )
            if variant == VARIANTS[0]:
                read, memory = record["seconds"]["read"], process.peak_bytes
                print_table(
                    ["", "effselect", "torch-rechub", "Ratio"],
                    ["Read and encode", f"{read:.1f} s", f"{theirs['read']:.1f} s", f"{theirs['read'] / read:.1f}x"],
                    [
                        "Peak memory",
                        *(f"{size / 1e9:.2f} GB" for size in (memory, peer_process.peak_bytes)),
                        f"{memory / peer_process.peak_bytes:.0%}",
                    ],
                )
        print_table(["One epoch", "effselect", "torch-rechub", "torch-rechub in bf16", "Test AUC"], *rows)

        rows = []
        for options, epochs in ((["--keep", "2%", "--no-retrain"], 1), ([], 3)):
            process, record = select(folder / f"job-{epochs}", *data, *options)
            against = theirs["read"] + epochs * theirs["dcn:fp32"]["epoch"]
            rows.append(
                [f"`{' '.join(['select', *options])}`", f"{process.seconds:.1f} s", f"{against:.1f} s with {epochs}"]
            )
            print(record["summary"], record["seconds"], "\n")
        rows.append(["`--help`", f"{min(effselect('--help').seconds for _ in range(5)):.2f} s", ""])
        print_table(["Command", "Start to finish", "The peer's reading and epochs"], *rows)


if __name__ == "__main__":
    main()
