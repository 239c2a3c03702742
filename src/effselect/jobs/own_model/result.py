"""What `compress_model` returns, and the folder that it is saved as."""

import json
import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Generic, TypeVar

import torch
import xxhash
from torch import Tensor, nn

from effselect.errors import InputError, require
from effselect.files import expanded, save_tensors
from effselect.jobs.own_model.bundle_parts import BundleParts, Unservable
from effselect.jobs.own_model.raw_keys import KeyFile
from effselect.learners.module.stored_state import stored_state
from effselect.options import Place
from effselect.runs.json_form import to_json
from effselect.runs.record import MODEL, REPORT, SCHEMA, JsonObject, format_of, seal
from effselect.runs.record_types import CompressRecord
from effselect.runs.workspace import claim

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=nn.Module)


class CompressedModel(Generic[M]):
    def __init__(
        self, model: M, record: CompressRecord, key_files: Sequence[KeyFile], bundle: BundleParts | Unservable | None
    ) -> None:
        self.model = model
        """It takes the same ids as the original, and its `state_dict` holds all that it needs."""
        self.typed_record = replace(record, fingerprint=_digest(model.state_dict()))
        self.record: JsonObject = {"format": format_of(record.kind), **to_json(self.typed_record)}
        """As in `run.json`."""
        self._key_files, self._bundle = key_files, bundle
        self._saved: tuple[str, TemporaryDirectory[str]] | None = None

    def __fspath__(self) -> str:
        """So that `export` takes it as it takes a run: a folder that holds it as it is now, and lasts as long."""
        digest = _digest(self.model.state_dict())
        if self._saved is None or self._saved[0] != digest:
            self.save(Path((temporary := TemporaryDirectory(prefix="effselect-")).name, "model"))
            self._saved = digest, temporary
        return str(Path(self._saved[1].name, "model"))

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_saved": None}

    def __repr__(self) -> str:
        return f"<CompressedModel: {self.typed_record.summary}>"

    def save(self, path: Place) -> None:
        """Write the folder that `load_shrunk` takes, whole or not at all. It replaces nothing but an earlier one."""
        from effselect.runs.report.compression import write_compression_report  # Plotly is slow to load

        require(bool(str(path).strip()), "The path is empty. Name a folder.")
        require(
            not (expanded(path) / SCHEMA).exists(),
            f"{path} holds a run of logs, and is never replaced. Name a new folder.",
        )
        tensors, record = stored_state(self.model), self.typed_record
        if _digest(self.model.state_dict()) != record.fingerprint:
            note = "The weights were changed before they were saved, so these figures are not theirs."
            logger.warning(note)
            record = replace(record, summary=f"{record.summary} {note}")
        with (
            _without_flags(),
            claim(Path(path), record.kind, record.settings, [], overwrite=True) as workspace,
            workspace.publishing("") as draft,  # as no run's fingerprint is empty, any other files there are noticed
        ):
            save_tensors(draft / MODEL, tensors)
            for number, file in enumerate(self._key_files):
                (draft / file.name(number)).write_text(json.dumps(vars(file)) + "\n", encoding="ascii")
            if self._bundle:
                self._bundle.write(self.model, draft)
            write_compression_report(draft / REPORT, record)
            seal(draft, to_json(record))


@contextmanager
def _without_flags() -> Iterator[None]:
    """A workspace calls its folder `--out`, which `save` does not have."""
    try:
        yield
    except InputError as error:
        error.args = (str(error).removeprefix("--out ").replace("another --out.", "another folder."),)
        raise


def _digest(state: Mapping[str, object]) -> str:
    digest = xxhash.xxh3_128()
    for part in state.values():
        if isinstance(part, Tensor) and not part.is_quantized and part.layout == torch.strided:
            digest.update(part.cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
