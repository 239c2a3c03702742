"""Using an export as the manual tells another stack to."""

import json
import re
import zlib
from bisect import bisect_right

import numpy as np


def read_json(path):
    return json.loads(path.read_text(encoding="utf-8"))


def encode_from_files(folder, rows):
    """What the manual tells another stack to do, with the standard library alone."""
    columns, vocabularies = {}, read_json(folder / "run.json")["vocabularies"]
    for rule in read_json(folder / "schema.json")["fields"]:
        vocabulary = vocabularies[rule["vocabulary"]]
        known = read_json(folder / vocabulary["file"])

        def row_of(cell, rule=rule, vocabulary=vocabulary, known=known):
            text = re.sub(r"^(-?\d+)\.0$", r"\1", "" if cell is None else str(cell).strip())
            if text and rule["transform"] == "bins":
                text = rule["bins"][bisect_right(rule["edges"], float(text))]
            bucket = (zlib.crc32(text.encode()) & 0x7FFFFFFF) % (vocabulary["hashed"] + 1)
            return known.get(text, bucket and vocabulary["values"] + bucket)

        cells = rows[rule["column"]].to_list()
        columns[rule["name"]] = [
            [*map(row_of, cell or [None])] if rule["multi_valued"] else row_of(cell) for cell in cells
        ]
    return columns


def predict_from_files(folder, rows, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    columns, inputs = encode_from_files(folder, rows), {}
    for name, fields in read_json(folder / "run.json")["onnx"]["inputs"].items():
        if name == "rows":
            inputs[name] = np.array([columns[field] for field in fields]).T
        else:
            inputs[name] = np.array([own + [-1] * (5 - len(own)) for own in columns[fields[0]]])
    return onnxruntime.InferenceSession(folder / "model.onnx", providers=["CPUExecutionProvider"]).run(None, inputs)[0]
