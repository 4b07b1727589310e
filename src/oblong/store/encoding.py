"""Fitted state as JSON plus plain arrays, and back. Only what the schema lists is ever built."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oblong.core.errors import InputError
from oblong.core.method import Method
from oblong.core.records import Array
from oblong.store.layout import Node
from oblong.store.schema import ESTIMATORS, RECORDS

_PLAIN = (str, int, float, bool, type(None))
_STORED_NAMES = {f"oblong.{stored.home}": name for name, stored in RECORDS.items()}


def encode(value: Any, arrays: list[Array]) -> Any:
    """The JSON form of a value. Its arrays are appended to ``arrays`` and named by position."""

    def each(items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: encode(item, arrays) for name, item in items.items()}

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, _PLAIN):
        return value
    if isinstance(value, list | tuple):
        items = [item if type(item) is str else encode(item, arrays) for item in value]
        return items if isinstance(value, list) else {"tuple": items}
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {"dict": each(value)}
    if isinstance(value, np.ndarray):
        if value.dtype.hasobject:
            return {"objects": encode(value.tolist(), arrays)}
        arrays.append(value)
        return {"array": len(arrays) - 1}
    kind = type(value)
    if name := _STORED_NAMES.get(f"{kind.__module__}:{kind.__name__}"):
        return {"record": name, "fields": each(RECORDS[name].fields_of(value))}
    if isinstance(value, Method) and kind.__module__.startswith("oblong."):
        name = value.public_name
        options = ESTIMATORS[name].fields_of(value)
        fields = {"options": options, "variables": value.variables_, "result": value.result_}
        return {"record": name, "fields": each(fields)}
    raise InputError(
        f"Cannot save a {kind.__name__}: a saved model holds only oblong's own estimators and "
        "plain data."
    )


def decode(entry: Any, arrays: Mapping[str, Array]) -> Any:
    """The values in a JSON form, with a ``Node`` for each estimator and record."""

    def each(items: Mapping[str, Any]) -> dict[str, Any]:
        return {name: decode(item, arrays) for name, item in items.items()}

    match entry:
        case list():
            return [item if type(item) is str else decode(item, arrays) for item in entry]
        case {"tuple": list(items)}:
            return tuple(decode(items, arrays))
        case {"dict": items}:
            return each(items)
        case {"objects": items}:
            return np.array(decode(items, arrays), dtype=object)
        case {"array": int(position)}:
            return arrays[str(position)]
        case {"record": str(name), "fields": fields}:
            return Node(name, each(fields))
        case {"estimator": str(name), "params": options, "state": state}:  # Version 1.
            return Node(name, {"options": each(options), **each(state)})
        case dict():
            raise ValueError("it holds an entry of an unknown kind")
    return entry


def map_nodes(value: Any, change: Callable[[Node], Any]) -> Any:
    """Replace each node by ``change`` of it, children first."""
    match value:
        case Node(name, fields):
            return change(Node(name, map_nodes(fields, change)))
        case dict():
            return {key: map_nodes(item, change) for key, item in value.items()}
        case list() | tuple():
            return type(value)(
                item if type(item) is str else map_nodes(item, change) for item in value
            )
    return value


def build(node: Node) -> Any:
    """The estimator or record for a node of the current version, whose children are built."""
    stored = RECORDS.get(node.name) or ESTIMATORS.get(node.name)
    if stored is None:
        raise ValueError(f"{node.name!r} is not one of oblong's estimators or records")
    attributes, is_record = stored.attribute_of(), node.name in RECORDS
    fields = node.fields if is_record else node.fields["options"]
    built = stored.load_class()(**{attributes[name]: value for name, value in fields.items()})
    if not is_record:
        vars(built).update(variables_=node.fields["variables"], result_=node.fields["result"])
    return built
