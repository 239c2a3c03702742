"""Paths, and writing files so that a reader finds all of one or none of it."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


def expanded(path: str | os.PathLike[str]) -> Path:
    """With `~` as the home folder. Unlike pathlib's, it leaves a name such as `~old.csv` alone."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a path to write to, which takes the place of `path` only if the block succeeds."""
    partial = path.with_name(f".{path.name}.{os.getpid()}-{threading.get_native_id()}.partial")
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def flush(path: Path) -> None:
    """Wait until the file is on disk, so that a power cut cannot leave its name without its content."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())


def save_tensors(path: Path, tensors: dict[str, "Tensor"], note: str = "") -> None:
    """Write a safetensors file, with a text beside the tensors."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    with replacing(path) as partial:
        partial.touch()
        mode = partial.stat().st_mode
        try:
            save_file(tensors, partial, {"note": note})
        except SafetensorError as error:
            raise OSError(f"{path} could not be written: {error}") from error
        partial.chmod(mode)  # safetensors makes its files private, so another account could not serve the model


def load_tensors(path: Path) -> tuple[dict[str, "Tensor"], str]:
    """The tensors and the text that `save_tensors` wrote."""
    from safetensors import safe_open

    with safe_open(path, "pt") as file:
        return {name: file.get_tensor(name) for name in file.keys()}, (file.metadata() or {}).get("note", "")  # noqa: SIM118
