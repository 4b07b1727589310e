"""Finding the sources of a table: the sets of columns that go missing together."""

from collections import Counter
from collections.abc import Sequence

import numpy as np

from oblong.blocks.patterns import Layout, column_bits, distinct_rows
from oblong.blocks.records import GapMap
from oblong.core.folds import number_clusters
from oblong.core.records import Array

_MOST_SOURCES = 12  # About as many as a summary or a picture can name.
_MOST_TRIES = 48  # Each costs a pass over the gaps.
_MIN_COLUMNS = 3  # Two columns often share a prefix, or their gaps, by chance.
_SEPARATORS = ":_."
_MIN_CORRELATION = 0.5  # Of gaps: midway between unrelated columns and those of one source.


def find_sources(layout: Layout) -> Array:
    """Each column's source, as its gaps alone show it. Sources are numbered in order."""
    return number_clusters(_merge_groups(layout)[layout.group])


def name_prefixes(labels: Sequence[str]) -> list[str]:
    """Each column's assay, as in "rna:TP53" or "rna_TP53". It is empty if the names show none."""
    for separator in _SEPARATORS:
        prefixes = [label.split(separator)[0] if separator in label else "" for label in labels]
        counts = Counter(prefixes)
        shared = {prefix for prefix, count in counts.items() if count >= _MIN_COLUMNS} - {""}
        n_named = sum(counts[prefix] for prefix in shared)
        if 0 < len(shared) <= _MOST_SOURCES and 2 * n_named > len(labels):
            return [prefix if prefix in shared else "" for prefix in prefixes]
    return [""] * len(labels)


def map_gaps(layout: Layout, labels: Sequence[str]) -> GapMap:
    """Assays with different prefixes stay apart, even if the same rows have them."""
    assays = np.unique(name_prefixes(labels), return_inverse=True)[1]
    source = number_clusters(assays * len(labels) + find_sources(layout))
    groups = (np.unique(layout.group[source == k]) for k in range(source.max() + 1))
    present = np.column_stack([layout.seen[:, own].any(axis=1) for own in groups])
    first, kind = distinct_rows(present)
    rows = np.bincount(kind, layout.pattern_rows).astype(np.int64)
    order = np.lexsort((-present[first].sum(axis=1), -rows))
    seen_share = layout.group_rows[layout.group] / len(layout.pattern)
    return GapMap(
        source,
        present[first[order]],
        rows[order],
        1 - np.bincount(source, seen_share) / np.bincount(source),
        len(layout.complete_rows),
        len(layout.seen),
    )


def _merge_groups(layout: Layout) -> Array:
    """A source label for each group of columns.

    A few groups are the sources as they stand. Scattered gaps break sources into many groups, so
    those whose gaps correlate are joined again, and the remainder form one source.
    """
    n_groups, n_rows = layout.seen.shape[1], len(layout.pattern)
    if n_groups <= _MOST_SOURCES:
        return np.arange(n_groups)
    sizes, share = np.bincount(layout.group), 1 - layout.group_rows / n_rows
    spread = np.sqrt(share * (1 - share))
    first_columns = np.unique(layout.group, return_index=True)[1]
    gaps = column_bits(layout.missing)[first_columns]
    labels, n_sources = np.zeros(n_groups, dtype=np.intp), 1
    leaders = (k for k in np.lexsort((-share, -sizes)) if share[k] > 0 and not labels[k])
    for _, leader in zip(range(_MOST_TRIES), leaders, strict=False):
        together = np.bitwise_count(gaps & gaps[leader]).sum(axis=1) / n_rows
        alike = together - share * share[leader] > _MIN_CORRELATION * spread * spread[leader]
        members = alike & (labels == 0) & (share > 0)
        # A source is absent as a whole from some rows; chance agreement seldom is.
        absences = np.bitwise_count(np.bitwise_and.reduce(gaps[members])).sum()
        if sizes[members].sum() >= _MIN_COLUMNS and absences > max(1, share[leader] * n_rows / 2):
            labels[members] = n_sources
            n_sources += 1
            if n_sources == _MOST_SOURCES:
                break
    return labels
