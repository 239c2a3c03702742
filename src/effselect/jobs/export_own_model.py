"""`export` for the folder of a user's own model, which holds the parts of its bundle if it was given `keys`."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np

from effselect.errors import require
from effselect.jobs.job import Job
from effselect.jobs.own_model.bundle_parts import SERVING
from effselect.options import Given
from effselect.reading.schema import Schema, TargetRule
from effselect.runs.exports.bundle import BundleRecord, bundle_sentence, checked_bundle
from effselect.runs.exports.onnx_model import require_onnx
from effselect.runs.record import LOOKUP, SCHEMA
from effselect.runs.result import Result, snapshot_of
from effselect.serving.files import GRAPH


def is_own_model(options: Given) -> bool:
    """A run of logs has a schema."""
    if not {"run", "to", "out"} <= options.keys():
        return False
    snapshot = snapshot_of(options["run"])
    return snapshot.record["kind"] == "compress" and snapshot.schema is None


class OwnModelExport(Job[None]):
    kind = noun = "export"

    def __init__(self, options: Given) -> None:
        super().__init__(options)
        require(
            options["to"] == "bundle",
            "A model of your own is exported only --to bundle. PyTorch's own exporters take result.model.",
        )
        for name, shown in (("data", "DATA"), ("valid", "--valid"), ("test", "--test"), ("int8", "--int8")):
            given = options.get(name, False)
            require(given is False, f"{shown} does not apply to a model of your own. Leave it out.")
        require_onnx("bundle")
        self.recorded, self.source = {"to": "bundle", "int8": False}, Result(options["run"], "compress")
        require(
            self.source.has(SERVING),
            "A bundle takes raw ids, and this model knows none. Give compress_model each table's raw ids as keys.",
        )
        self.serving = json.load(self.source.file(SERVING))
        require(
            "refusal" not in self.serving,
            f"This model cannot be served as a bundle. {self.serving.get('refusal')} Then compress and save it again.",
        )

    def inputs(self) -> list[Path]:
        return [self.source.path]

    def read(self) -> str:
        require(
            not self.workspace.out.is_relative_to(self.source.path),
            f"--out lies inside the saved model {self.source.path}. Name a folder beside it.",
        )
        # Not the record's checksum, which differs between two saves of one model.
        return " ".join(self.source.record["files"][name] for name in (LOOKUP, GRAPH, SERVING))

    def compute(self) -> None:
        """The model's code was needed for that, so `save` has done it."""

    def write(self, _: None, folder: Path) -> BundleRecord:
        for name in (LOOKUP, GRAPH):
            (folder / name).write_bytes(self.source.snapshot.read(name))
        described, rows = self.serving["bundle"], self.serving["rows"]
        Schema(fields=(), targets=tuple(TargetRule(column=name) for name in described["targets"])).save(folder / SCHEMA)
        expected, scales = np.array(self.serving["expected"]), np.array(self.serving["scales"])
        bundle = checked_bundle(folder, described, rows, expected, "held_out", scales)
        numbers = {each["table"]: {"number": n} for n, each in reversed([*enumerate(described["vocabularies"])])}
        summary = f"Exported to bundle. {bundle_sentence(bundle)}"
        return BundleRecord(**vars(replace(self.base_record(), summary=summary)), vocabularies=numbers, bundle=bundle)
