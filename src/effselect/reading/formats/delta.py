"""Tables whose log says which files are live. Delta is read; Iceberg and Hudi are refused."""

from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

import polars as pl

from effselect.errors import InputError, require
from effselect.reading.formats.data_files import DataFile
from effselect.reading.formats.typed_cells import cell_text

EXPORT_ADVICE = "Write the table's rows to plain Parquet files, and name those."


class DeltaTable:
    """The latest version of a Delta table."""

    def __init__(self, folder: Path) -> None:
        require(
            find_spec("deltalake") is not None,
            f"{folder} is a Delta table, which needs deltalake. Install effselect with its [deltalake] extra.",
        )
        import deltalake
        from deltalake.exceptions import DeltaError

        try:
            table = deltalake.DeltaTable(folder.resolve())
            require(
                table.metadata().configuration.get("delta.columnMapping.mode", "none") == "none",
                f"{folder} is a Delta table with column mapping, which is not supported. {EXPORT_ADVICE}",
            )
            require(
                "deletionVectors" not in (table.protocol().reader_features or ())
                or pl.DataFrame(table.deletion_vectors()).is_empty(),
                f"{folder} is a Delta table with deletion vectors, which are not supported. "
                "Apply them first, with REORG TABLE ... APPLY (PURGE).",
            )
            self.schema = pl.Schema(table.schema().to_arrow())
            keys = table.metadata().partition_columns
            added = pl.DataFrame(table.get_add_actions(flatten=False))
        except (DeltaError, OSError) as error:
            cause = str(error).partition("\n")[0]
            raise InputError(f"{folder} cannot be read as a Delta table: {cause}") from None
        self._files: dict[Path, DataFile] = {}
        for action in added.iter_rows(named=True):
            name = action["path"]
            require(
                not urlsplit(name).scheme and not name.startswith("/"),
                f"{folder} is a shallow clone of a Delta table: it refers to {name}. {EXPORT_ADVICE}",
            )
            path = folder / unquote(name)
            partition = {key: cell_text(action["partition"][key]) or "" for key in keys}
            self._files[path] = DataFile(path, partition, table=self)

    def live_files(self, path: Path) -> list[DataFile]:
        """Those in a folder of the table, or the file itself if it is live."""
        if path.is_dir():
            return [file for file in self._files.values() if file.path.is_relative_to(path)]
        return [self._files[path]] if path in self._files else []


def logged_table(folder: Path) -> DeltaTable | None:
    """The table whose top folder this is, if it keeps a log."""
    if (folder / "_delta_log").is_dir():
        return DeltaTable(folder)
    for kind, is_one in (
        ("an Iceberg", any((folder / "metadata").glob("*.metadata.json*"))),
        ("a Hudi", (folder / ".hoodie").is_dir()),
    ):
        require(
            not is_one,
            f"{folder} is {kind} table, which is not supported: its files also hold deleted rows. {EXPORT_ADVICE}",
        )
    return None
