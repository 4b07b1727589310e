"""The files that names, folders and globs stand for."""

import glob
import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from oblong.core.errors import InputError
from oblong.core.files import PathLike
from oblong.tables.read import arrow

# The two ways in which Iceberg's specification names a version of a table.
_ICEBERG_VERSION = re.compile(r"(v\d+|\d+-.+?)(\.gz)?\.metadata\.json(\.gz)?")


def _glob(pattern: str) -> list[str]:
    return glob.glob(pattern, recursive=True)  # noqa: PTH207 (Path.glob takes no absolute pattern)


def is_matrix_file(path: Path) -> bool:
    return path.name.lower().endswith((".h5ad", ".mtx", ".mtx.gz"))


def _in_folder(folder: Path) -> list[Path]:
    """A folder's Parquet files. Spark and others start the names of their own files with _ or ."""
    for name in ("matrix.mtx", "matrix.mtx.gz"):  # As Cell Ranger writes it.
        if (folder / name).is_file():
            return [folder / name]
    found = [
        path
        for path in sorted(folder.rglob("*"))
        if path.suffix.lower() in arrow.PARQUET_SUFFIXES and path.is_file()
        if not any(part[0] in "_." and "=" not in part for part in path.relative_to(folder).parts)
    ]
    if not found:
        raise InputError(
            f"{folder} is a folder with no Parquet file. Name its files: '{folder / '*.csv'}'."
        )
    return found


def find_files(patterns: Iterable[PathLike]) -> list[Path]:
    """The files that some names, folders or globs stand for. One given twice would count twice."""
    paths: list[Path] = []
    patterns = list(patterns)
    for pattern in patterns:
        path = Path(pattern).expanduser()
        if path.exists():
            paths += _in_folder(path) if path.is_dir() else [path]
            continue
        matches = [Path(match) for match in sorted(_glob(str(path)))]
        files = [match for match in matches if not match.is_dir()]
        if not (files := files or [file for match in matches for file in _in_folder(match)]):
            raise InputError(f"There is no file {os.fspath(pattern)}.")
        paths += files
    if len(paths) > 1 or paths != [Path(pattern).expanduser() for pattern in patterns]:
        _refuse_logged_tables(paths)  # One file, by its own name, is only that file.
    seen, folders = set(), {folder: folder.resolve() for folder in {path.parent for path in paths}}
    for path in paths:
        real = path.resolve() if path.is_symlink() else folders[path.parent] / path.name
        if real in seen:
            raise InputError(f"{path} is given twice. Name each file once.")
        seen.add(real)
    return paths


def files_named(data: Any) -> list[Path]:
    """The files of a path, a glob or a list of those. Data of any other kind has none."""
    items = data if isinstance(data, list | tuple) else [data]
    return find_files(items) if all(isinstance(item, str | os.PathLike) for item in items) else []


def _table_format(folder: Path) -> tuple[str, str] | None:
    """The format whose log a folder holds, and a call that reads the table's present rows."""
    if (folder / "_delta_log").is_dir():
        return "a Delta Lake", f"polars.scan_delta({str(folder)!r})"
    if (folder / ".hoodie").is_dir():
        return "a Hudi", "Spark or the hudi package"
    versions = (folder / "metadata").glob("*.metadata.json*")
    if any(_ICEBERG_VERSION.fullmatch(path.name) for path in versions):
        return "an Iceberg", "polars.scan_iceberg"
    return None


def _refuse_logged_tables(paths: Sequence[Path]) -> None:
    parents = {path.parent for path in paths if path.suffix.lower() in arrow.PARQUET_SUFFIXES}
    for folder in {above for parent in parents for above in (parent.resolve() / "_").parents}:
        with suppress(PermissionError):
            if found := _table_format(folder):
                raise InputError(
                    f"{folder} is {found[0]} table, whose files also hold deleted and replaced "
                    f"rows. Read it with {found[1]}, then pass that frame to oblong.fit or write "
                    "it to one Parquet file."
                )
