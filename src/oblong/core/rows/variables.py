"""The names of what a fit is given: its columns, its response, and the columns with a role."""

from dataclasses import dataclass, field

from oblong.core.records import Array, Record

# A role's name is its keyword in oblong.fit, and its field in Roles and in Block.
NUMBER_ROLES = ("weights", "frequencies", "offset", "propensity", "treatment")
KEY_ROLES = ("clusters", "absorb", "time", "strata", "panel")
# The argument of an estimator's methods that takes each role.
ARGUMENTS = {role: role for role in (*NUMBER_ROLES, *KEY_ROLES)} | {"weights": "sample_weight"}

Key = tuple[str, ...]  # A column, or several whose combination is meant.


@dataclass(frozen=True)
class Roles(Record):
    """The columns that are neither the response nor predictors.

    ``time`` has at most one key. ``panel`` has the unit's, if there is one, and then the period's.
    """

    weights: str | None = None
    frequencies: str | None = None
    offset: str | None = None
    propensity: str | None = None
    clusters: tuple[Key, ...] = ()
    absorb: tuple[Key, ...] = ()
    time: tuple[Key, ...] = ()
    strata: tuple[Key, ...] = ()
    panel: tuple[Key, ...] = ()
    treatment: str | None = None

    @property
    def given(self) -> list[str]:
        return [role for role in (*NUMBER_ROLES, *KEY_ROLES) if getattr(self, role)]

    @property
    def number_columns(self) -> list[str]:
        return [name for role in NUMBER_ROLES if (name := getattr(self, role))]

    @property
    def key_columns(self) -> list[str]:
        return [name for role in KEY_ROLES for key in getattr(self, role) for name in key]

    def columns_of(self, role: str) -> list[str]:
        alone = Roles(**{role: getattr(self, role)})
        return alone.number_columns + alone.key_columns

    def key_names(self, role: str) -> list[str]:
        return [":".join(key) for key in getattr(self, role)]


@dataclass(frozen=True)
class TermSpan(Record):
    """Columns ``start`` to ``stop`` of X come from one term, a product of ``factors``.

    ``categories`` are those of the factors that have levels. ``base_columns`` belong to a
    category's reference level, and are the ones to give up first if some prove redundant.
    A term has ``levels`` if it gives a column for each, except the one at ``reference``, or
    if its one column bears its name and holds positions among them.
    ``affine`` holds a and b if one factor is a + b × a column of the table, as ``scale(x)`` is.
    """

    name: str
    start: int
    stop: int
    factors: tuple[str, ...]
    categories: tuple[str, ...]
    base_columns: tuple[int, ...] = ()
    levels: tuple[str, ...] = ()
    reference: int | None = None
    affine: tuple[float, ...] = ()

    @property
    def is_event_time(self) -> bool:
        """Whether its levels count periods on both sides of an event."""
        times = [int(level) for level in self.levels if level.removeprefix("-").isdecimal()]
        n_before = sum(time < 0 for time in times)
        # One negative level is more often a code for "unknown", and -2 to 2 a scale of opinion.
        return len(self.levels) == len(times) > max(n_before, 5) and n_before > 1


@dataclass(frozen=True)
class Variables(Record):
    """What the blocks of a source hold.

    ``named`` is False if the labels are only x0, x1... ``terms`` lists all but the plain numeric
    columns. With ``classes``, y holds positions among them. ``instrumented`` are labels of X, and
    ``instruments`` label the columns that stand in for those.
    """

    labels: list[str]
    named: bool = True
    terms: tuple[TermSpan, ...] = ()
    response: str | None = None
    classes: Array | None = None
    roles: Roles = field(default_factory=Roles)
    instrumented: tuple[str, ...] = ()
    instruments: tuple[str, ...] = ()

    @property
    def levels(self) -> dict[str, tuple[str, ...]]:
        """Those of each column that holds positions among them, as an imputer's categories do."""
        return {
            term.name: term.levels
            for term in self.terms
            if term.levels and self.labels[term.start] == term.name
        }
