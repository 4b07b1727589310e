"""What a saved model holds. Files use these names and no others, whatever the code calls things.

Each module lists the ``ESTIMATORS`` with their options, the ``RECORDS`` with their fields, and the
``MIGRATIONS`` by the version that they upgrade from. A field that an older file lacks takes its
default. Any other change to what a field means needs a higher version and a migration.
"""

from oblong.store.layout import Migration, Stored
from oblong.store.schema import (
    blocks,
    clusters,
    core,
    generalized,
    linear,
    multinomial,
    penalized,
    slopes,
    staggered,
    survival,
    tables,
    tall,
    wide,
)

FORMAT_VERSION = 3

_PARTS = (
    core,
    tables,
    linear,
    penalized,
    tall,
    generalized,
    multinomial,
    survival,
    wide,
    blocks,
    slopes,
    clusters,
    staggered,
)
ESTIMATORS: dict[str, Stored] = {
    k: estimator for part in _PARTS for k, estimator in part.ESTIMATORS.items()
}
RECORDS: dict[str, Stored] = {k: record for part in _PARTS for k, record in part.RECORDS.items()}


def migrations_from(version: int) -> dict[str, Migration]:
    return {k: value for part in _PARTS for k, value in part.MIGRATIONS.get(version, {}).items()}
