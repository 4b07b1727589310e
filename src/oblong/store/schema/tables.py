"""The stored form of what ``oblong.tables`` defines."""

from oblong.store.layout import Fields, Migration, Stored

ESTIMATORS: dict[str, Stored] = {}

RECORDS: dict[str, Stored] = {
    "Factor": Stored(
        "tables.formula.records:Factor",
        "label expression columns texts names levels contrasts reference base",
    ),
    "Design": Stored(
        "tables.formula.records:Design",
        "terms response intercept missing not_missing slopes calendar",
    ),
    "AbsorbedSlope": Stored("tables.formula.records:AbsorbedSlope", "key factor"),
    "Calendar": Stored("core.rows.calendar:Calendar", "unit step part"),
}


def _respell_levels(factor: Fields) -> Fields:
    """Version 1 spelled a date as its source did. Levels that would now coincide stay apart."""
    if not factor["levels"]:
        return factor
    from oblong.core.rows.label_text import as_whole, spell_values

    levels = tuple(map(as_whole, spell_values(factor["levels"])))
    is_whole = isinstance(factor["levels"], tuple) and len(set(levels)) == len(levels)
    return factor | {"levels": levels} if is_whole else factor


MIGRATIONS: dict[int, dict[str, Migration]] = {1: {"Factor": _respell_levels}}
