"""Upgrading a file's content, one version at a time, to the current schema."""

from dataclasses import replace
from functools import partial

from oblong.core.rows.matrix import column_labels
from oblong.core.rows.variables import Variables
from oblong.store.encoding import build, map_nodes
from oblong.store.layout import Fields, Migration, Node
from oblong.store.schema import FORMAT_VERSION, migrations_from


def upgrade(content: Fields, version: int) -> Fields:
    """Each step changes the layout of the whole first, and then each kind of node."""
    for old in range(version, FORMAT_VERSION):
        content = _WHOLE_FILE[old](content) if old in _WHOLE_FILE else content
        content = map_nodes(content, partial(_migrated, migrations_from(old)))
    return content


def _migrated(migrations: dict[str, Migration], node: Node) -> Node:
    return Node(node.name, migrations[node.name](node.fields)) if node.name in migrations else node


def _name_variables(content: Fields) -> Fields:
    """Version 1 kept scikit-learn's attributes, and a classifier's levels only in its result."""
    estimator = content["estimator"]
    state, result = estimator.fields, estimator.fields["result_"]
    names = state.get("feature_names_in_")
    variables = Variables(column_labels(names, state["n_features_in_"]), names is not None)
    if "design" in content:
        from oblong.tables.formula.design import term_spans

        design = map_nodes(content["design"], build)
        response = design.response and design.response.label
        variables = replace(variables, terms=term_spans(design.terms), response=response)
        if design.response and design.response.levels is not None:
            variables = replace(variables, classes=result.fields["classes"])
            content["design"].fields["response"].fields["levels"] = tuple(result.fields["classes"])
    fields = {"options": state["options"], "variables": variables, "result": result}
    return content | {"estimator": Node(estimator.name, fields)}


_WHOLE_FILE: dict[int, Migration] = {1: _name_variables}
