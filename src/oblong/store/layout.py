"""The terms in which the schema is written."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any

Fields = dict[str, Any]


@dataclass
class Node:
    """An estimator or a record as a file holds it: a stored name, and fields by stored name."""

    name: str
    fields: Fields


# Rewrites the fields of one kind of node for the next version. Its children are rewritten first.
Migration = Callable[[Fields], Fields]


def fitted_with(**options: object) -> Migration:
    """Name an estimator's options that an older version lacked, at the values that it used."""
    return lambda estimator: estimator | {"options": estimator["options"] | options}


@dataclass(frozen=True)
class Stored:
    """Where a stored name's class lives now, as "module:Class", and the fields that files hold.

    ``attributes`` maps a stored field to its attribute, where the code has renamed that.
    """

    home: str
    fields: str
    attributes: Mapping[str, str] = field(default_factory=dict)

    def load_class(self) -> Any:
        module, name = self.home.split(":")
        return getattr(import_module(f"oblong.{module}"), name)

    def attribute_of(self) -> dict[str, str]:
        return {name: self.attributes.get(name, name) for name in self.fields.split()}

    def fields_of(self, value: object) -> Fields:
        return {name: getattr(value, attribute) for name, attribute in self.attribute_of().items()}
