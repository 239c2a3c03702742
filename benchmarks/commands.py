"""Time every command and its Python call, by rows, fields and file format, beside torch-rechub where it does that job.

Each starts with an empty encoding cache. A Python call is timed in a process that has imported effselect's jobs.
"""

import argparse
import logging
import os
import tempfile
import time
from collections.abc import Callable
from itertools import product
from pathlib import Path

import harness
from harness import generated_file, generator_of, peer, print_machine, print_table, split_files

import effselect

# A small backbone, so that the matrix products do not hide everything else.
HIDDEN = "64,64"
TRAINED = {"label": "click", "epochs": 1, "hidden": HIDDEN}
# By name: the command, the arguments before its options, and the options.
JOBS = {
    "select": ("select", ["data"], TRAINED | {"keep": "2%"}),
    "epoch": ("select", ["data"], TRAINED | {"keep": "100%", "method": "frequency"}),
    "refresh": ("select", ["next"], {"max_auc_drop": 0.1}),
    "predict": ("predict", ["run", "data"], {}),
    "encode": ("encode", ["run", "data"], {}),
    "export": ("export", ["run"], {"to": "onnx"}),
    "diff": ("diff", ["run", "run"], {}),
    "compare": ("compare", ["data"], TRAINED | {"methods": "frequency", "keep": "2%", "seeds": 1}),
    "study": ("study", ["data"], TRAINED | {"studies": "mfcs", "seeds": 1}),
    "interactions": ("interactions", ["data"], TRAINED | {"top": 8, "baselines": "none"}),
}
READING_JOBS = ("epoch", "predict", "encode")


def python_call(command: str, arguments: list[Path], options: dict) -> object:
    if command in ("predict", "encode"):
        return getattr(effselect.load(arguments[0]), command)(arguments[1])
    return getattr(effselect, command)(*arguments, **options)


def timed(work: Callable[[], object]) -> float:
    with tempfile.TemporaryDirectory() as cache:
        os.environ["EFFSELECT_CACHE"], started = cache, time.perf_counter()
        work()
        return time.perf_counter() - started


def both_ways(job: str, places: dict[str, Path], folder: Path) -> str:
    command, names, options = JOBS[job]
    arguments, options = (
        [places[name] for name in names],
        options | ({"previous": places["run"]} if job == "refresh" else {}),
    )

    def with_out(name: str) -> dict:
        return options | ({} if command == "diff" else {"out": folder / f"{job}-{name}.parquet"})

    flags = [part for name, value in with_out("command").items() for part in (f"--{name.replace('_', '-')}", value)]
    by_command = harness.effselect(command, *arguments, *flags).seconds
    if job == "select":
        places["run"] = with_out("command")["out"]
    return f"{by_command:.1f} / {timed(lambda: python_call(command, arguments, with_out('call'))):.1f}"


def column(
    rows: int, fields: int, suffix: str, places: dict[str, Path], arguments: argparse.Namespace, folder: Path
) -> list[str]:
    folder.mkdir()
    places["data"] = generated_file(arguments.work, rows, fields, suffix)
    jobs = [job for job in arguments.jobs if suffix == ".csv" or job in READING_JOBS]
    if "refresh" in jobs:
        places["next"] = folder / "next.csv"
        generator_of(fields).frame(rows // 10, day=1).write_csv(places["next"])
    if "run" not in places and "select" not in jobs:
        places["run"] = folder / "run"
        harness.select(
            places["run"], generated_file(arguments.work, 50_000, fields), "--keep", "2%", "--hidden", HIDDEN
        )
    cells = {job: both_ways(job, places, folder) for job in JOBS if job in jobs}
    if arguments.peer_python and "epoch" in jobs:
        process, _ = peer(arguments.peer_python, split_files(places["data"], folder), "dcn:fp32", hidden=HIDDEN)
        cells["peer"] = f"{process.seconds:.1f}"
    return [f"{rows:,} x {fields}, {suffix[1:]}", *(cells.get(job, "") for job in (*JOBS, "peer"))]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the generated rows")
    parser.add_argument("--peer-python", help="a Python that has torch-rechub")
    parser.add_argument("--rows", type=int, nargs="+", default=[50_000, 2_000_000])
    parser.add_argument("--fields", type=int, nargs="+", default=[5, 39, 300])
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    print_machine()
    for name in dir(effselect):
        getattr(effselect, name)
    columns = []
    for rows, fields in product(arguments.rows, arguments.fields):
        with tempfile.TemporaryDirectory(dir=arguments.work) as folder:
            places = {}
            for suffix in (".csv", ".parquet"):
                columns.append(column(rows, fields, suffix, places, arguments, Path(folder, suffix[1:])))
                print(*columns[-1], flush=True)
    labels = ["Seconds: command / Python", *JOBS, "torch-rechub: epoch"]
    print_table(*map(list, zip(labels, *columns, strict=True)))
    if arguments.jobs == list(JOBS):
        with tempfile.TemporaryDirectory() as folder:
            print(f"demo: {harness.effselect('demo', '--out', Path(folder, 'run')).seconds:.1f} s")
        print(f"cache: {harness.effselect('cache').seconds:.1f} s")


if __name__ == "__main__":
    main()
