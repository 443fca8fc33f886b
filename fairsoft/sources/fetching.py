"""The columns that an audit names, fetched from its source in one pass and not yet checked."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import date
from typing import Literal

import polars as pl

from fairsoft.config import Audit, Config
from fairsoft.problems import noting
from fairsoft.sources.files import open_file
from fairsoft.sources.numbers import Notation
from fairsoft.sources.relation import Relation
from fairsoft.sources.tables import open_query, open_table

Role = Literal["key", "feature", "protected", "label", "probability"]


@dataclass(frozen=True)
class Fetched:
    n_rows: int
    skipped: int  # a file's rows above its header
    columns: dict[Role, list[tuple[pl.Series, Notation]]]

    def take(self, role: Role) -> Iterator[tuple[pl.Series, Notation]]:
        """Hand over a role's columns one by one, so that each is freed once it is converted."""
        while self.columns[role]:
            yield self.columns[role].pop(0)


def fetch(config: Config, audit: Audit, as_of: date, problems: list[str]) -> Fetched:
    """A column that the source lacks is added to `problems`, and the others are still fetched."""
    roles = _roles(audit)
    wanted = [name for names in roles.values() for name in names]
    found: list[tuple[Role, Notation]] = []
    expressions: list[str] = []
    repetitive = []
    with _open(config, audit, as_of, wanted) as relation:
        for role, names in roles.items():
            for name in names:
                with noting(problems):
                    column = relation.column(name)
                    recode = audit.recoding(name)
                    notation = Notation(name, recode, audit.read, relation.decimal_point)
                    is_number = role in ("feature", "probability") or recode.bands
                    as_is = is_number and not notation.is_recoded
                    if role != "key" and not is_number:
                        repetitive.append(len(expressions))
                    expressions.append(column.as_number if as_is else column.as_text)
                    found.append((role, notation))
        values = relation.fetch(expressions or ["1"], repetitive=repetitive)

    columns: dict[Role, list[tuple[pl.Series, Notation]]] = {role: [] for role in roles}
    for (role, notation), series in zip(found, values, strict=False):
        columns[role].append((series, notation))
    return Fetched(len(values[0]), 0 if audit.read.skip else relation.skipped, columns)


def _roles(audit: Audit) -> dict[Role, tuple[str, ...]]:
    label = audit.existing.label if audit.existing else None
    return {
        "key": () if audit.key is None else (audit.key,),
        "feature": audit.features,
        "protected": audit.protected,
        "label": () if label is None else (label,),
        "probability": audit.existing.probabilities if audit.existing else (),
    }


def _open(
    config: Config, audit: Audit, as_of: date, wanted: list[str]
) -> AbstractContextManager[Relation]:
    if audit.file:
        return open_file(audit.file, audit.read, wanted)
    if audit.table:
        return open_table(audit.source or config.warehouse, audit.table, config.lock_wait)
    assert audit.query
    return open_query(config, audit.source, audit.query, as_of)
