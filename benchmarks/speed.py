"""Time effselect beside torch-rechub, on the same 2 million generated rows and the same split."""

import argparse
import tempfile
from pathlib import Path

from harness import effselect, generated_file, peer, print_machine, print_table, select, split_files

from effselect.training.device import Device

ONE_EPOCH = ("--method", "frequency", "--keep", "100%", "--epochs", 1, "--batch-size", 10_000)
MODELS = ("dcn", "deepfm", "masknet")
# Emulated, bf16 products are at least ten times slower than fp32.
PRECISIONS = ("bf16", "fp32") if Device.choose("cpu").bf16 else ("fp32",)


def against(ours: float, theirs: float) -> str:
    return f"{theirs:.1f} s ({theirs / ours:.1f}x)"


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
        data, small = (train, "--valid", valid, "--test", test), generated_file(arguments.work, 50_000)
        for model in MODELS[:2]:
            select(folder / f"compiling {model}", small, "--keep", "2%", "--epochs", 1, "--model", model)

        # The DCN alone first, so that the peer's memory is that of one model.
        variants = [f"{model}:{precision}" for model in MODELS for precision in PRECISIONS]
        peer_process, theirs = peer(arguments.peer_python, files, "dcn:fp32")
        theirs = peer(arguments.peer_python, files, *(own for own in variants if own != "dcn:fp32"))[1] | theirs
        rows = []
        for variant in variants:
            model, precision = variant.split(":")
            process, record = select(folder / variant, *data, *ONE_EPOCH, "--model", model, "--precision", precision)
            epoch = record["rows"]["train"] / record["training"]["rows_per_second"]
            peers = [against(epoch, theirs[f"{model}:{own}"]["epoch"]) for own in PRECISIONS]
            aucs = f"{record['metrics']['selected']['test']['auc']:.4f} against {theirs[f'{model}:fp32']['auc']:.4f}"
            rows.append([f"{model}, {precision}", f"{epoch:.1f} s", *peers, aucs])
            if variant == variants[0]:
                read, ours, its = record["seconds"]["read"], process.peak_bytes, peer_process.peak_bytes
                print_table(
                    ["", "effselect", "torch-rechub"],
                    ["Read and encode", f"{read:.1f} s", against(read, theirs["read"])],
                    ["Peak memory", f"{ours / 1e9:.2f} GB ({ours / its:.1%})", f"{its / 1e9:.2f} GB"],
                )
        print_table(["One epoch", "effselect", *(f"torch-rechub, {own}" for own in PRECISIONS), "Test AUC"], *rows)

        rows = []
        for options, epochs in ((["--keep", "2%", "--no-retrain"], 1), ([], 3)):
            process, record = select(folder / f"job-{epochs}", *data, *options)
            total = theirs["read"] + epochs * theirs["dcn:fp32"]["epoch"]
            rows.append(
                [f"`{' '.join(['select', *options])}`", f"{process.seconds:.1f} s", f"{total:.1f} s with {epochs}"]
            )
            print(record["summary"], record["seconds"], "\n")
        rows.append(["`--help`", f"{min(effselect('--help').seconds for _ in range(5)):.2f} s", ""])
        print_table(["Command", "Start to finish", "The peer's reading and epochs"], *rows)


if __name__ == "__main__":
    main()
