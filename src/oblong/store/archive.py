"""Saved models: one ``.npz`` file of plain arrays and a JSON description, with no pickle."""

import contextlib
import json
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from oblong import __version__
from oblong.core.errors import InputError
from oblong.core.files import PathLike, atomic_write
from oblong.core.method import Method
from oblong.core.records import Array
from oblong.store.encoding import build, decode, encode, map_nodes
from oblong.store.migrations import upgrade
from oblong.store.schema import FORMAT_VERSION

_DESCRIPTION = "oblong"
_TABLE_FIELDS = ("design_", "n_dropped_", "cautions_", "pooling_", "imputer_", "where_", "finding_")


def save(model: Any, path: PathLike) -> None:
    """Write a fitted estimator, or the result of `oblong.fit`, to one file.

    The file appears only when it is complete, and never replaces a file that is not a
    model. Every later release of oblong can load it.
    """
    is_table = hasattr(model, "design_")
    method = model.method if is_table else model
    if not isinstance(method, Method) or not hasattr(method, "public_name"):
        title = method.title if isinstance(method, Method) else type(method).__name__
        raise InputError(f"Only oblong's estimators can be saved, not a {title}.")
    if not hasattr(method, "result_"):
        raise InputError(f"This {method.public_name} is not fitted yet. Call fit first.")
    content = {"estimator": method}
    if is_table:
        from oblong.tables.formula.design import check_savable

        check_savable(model.design_)
        content |= {name.rstrip("_"): getattr(model, name) for name in _TABLE_FIELDS}
    arrays: list[Array] = []
    description = {
        "format_version": FORMAT_VERSION,
        "written_by": __version__,
        "model": encode(content, arrays),
    }
    members: dict[str, Any] = {str(position): array for position, array in enumerate(arrays)}
    members[_DESCRIPTION] = np.frombuffer(json.dumps(description).encode(), dtype=np.uint8)
    with atomic_write(path, getattr(model, "inputs_", ()), "model") as file:
        np.savez(file, **members)


def load(path: PathLike) -> Any:
    """Read a model that `oblong.save` or ``--save`` wrote. No code in the file is ever run."""
    with Path(path).expanduser().open("rb") as file:
        try:
            return _read(file, path)
        except _NewerFormatError:
            raise
        except Exception as error:  # Damage can surface as almost any error of zip, JSON or NumPy.
            reason = str(error).partition("\n")[0].rstrip(".")[:200] or type(error).__name__
            raise InputError(
                f"{path} is cut short, damaged or not a saved oblong model ({reason}). "
                "Save the model again."
            ) from error


class _NewerFormatError(InputError):
    pass


def _read(file: Any, path: PathLike) -> Any:
    with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
        # Uncompressed members cannot take more memory than the file takes disk.
        members = arrays.zip.infolist() if arrays.zip else []
        if any(member.compress_type != zipfile.ZIP_STORED for member in members):
            raise ValueError("it has been compressed")
        description = json.loads(arrays[_DESCRIPTION].tobytes())
        if description["format_version"] > FORMAT_VERSION:
            raise _NewerFormatError(
                f"{path} was saved by oblong {description.get('written_by')}, in a newer format "
                f"than oblong {__version__} reads. Upgrade oblong."
            )
        content = upgrade(decode(description["model"], arrays), description["format_version"])
    content = map_nodes(content, build)
    estimator = content["estimator"]
    if "design" not in content:
        return _tried(estimator, estimator)

    from oblong.fitting.model import TableModel
    from oblong.tables.formula.design import check_design

    stored = {name: content[key] for name in _TABLE_FIELDS if (key := name.rstrip("_")) in content}
    model = TableModel(estimator, **stored)
    check_design(model.design_, estimator.n_features_in_)
    return _tried(model, estimator)


def _tried(model: Any, estimator: Method) -> Any:
    """Use a loaded model once, so that parts that do not fit together fail now."""
    str(model.summary())
    for method in ("predict", "predict_interval", "transform"):
        if hasattr(estimator, method):
            with contextlib.suppress(InputError):  # Some fits rightly refuse to give intervals.
                getattr(estimator, method)(np.zeros((1, estimator.n_features_in_)))
    return model
