"""The columns that an audit names, fetched from its source in one pass and not yet checked."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from datetime import date
from typing import Literal

import polars as pl

from fairsoft.config import Audit, Config
from fairsoft.limits import MAX_CLUSTERS, MAX_GROUPS
from fairsoft.problems import noting, refusal
from fairsoft.sources.columns import Notation, check_spellings, new_categorical
from fairsoft.sources.files import open_file
from fairsoft.sources.relation import Column, Relation
from fairsoft.sources.tables import open_query, open_table

Role = Literal["key", "feature", "protected", "label", "probability"]
MOST_VALUES = {"protected": MAX_GROUPS, "label": MAX_CLUSTERS}


@dataclass(frozen=True)
class Fetched:
    n_rows: int
    skipped: int  # a file's rows above its header
    columns: dict[Role, list[tuple[pl.Series, Notation]]]

    def take(self, role: Role) -> Iterator[tuple[pl.Series, Notation]]:
        """Hand over a role's columns one by one, so that each is freed once it is converted."""
        while self.columns[role]:
            yield self.columns[role].pop(0)


@dataclass(frozen=True)
class _Request:
    role: Role
    column: Column
    notation: Notation

    @property
    def is_number(self) -> bool:
        return self.role in ("feature", "probability") or bool(self.notation.recode.bands)

    @property
    def sql(self) -> str:
        as_is = self.is_number and not self.notation.is_recoded
        return self.column.as_number if as_is else self.column.as_text

    def compacted(self, values: pl.Series, kind: pl.Categorical) -> pl.Series:
        """Groups and labels shrink batch by batch, so an identifier is refused in the first."""
        if self.is_number or self.role == "key":
            return values
        codes = values.cast(kind)
        check_spellings(codes.drop_nulls().n_unique(), self.notation, MOST_VALUES[self.role])
        return codes


def fetch(config: Config, audit: Audit, as_of: date, problems: list[str]) -> Fetched:
    """A column that the source lacks is added to `problems`, and the others are still fetched."""
    roles = _roles(audit)
    wanted = [(role, name) for role, names in roles.items() for name in names]
    requests = []
    with _open(config, audit, as_of, [name for _, name in wanted]) as relation:
        for role, name in wanted:
            with noting(problems):
                column = relation.column(name)
                # A typed number that is recoded passes through text, always with a decimal point.
                typed = {"decimal": "."} if column.is_numeric else {}
                options = audit.read.model_copy(update=typed)
                notation = Notation(name, audit.recoding(name), options, relation.decimal_point)
                requests.append(_Request(role, column, notation))
        if not requests:
            raise refusal("The source", problems)
        values = _values(relation, requests)

    columns: dict[Role, list[tuple[pl.Series, Notation]]] = {role: [] for role in roles}
    for request, series in zip(requests, values, strict=True):
        columns[request.role].append((series, request.notation))
    return Fetched(len(values[0]), 0 if audit.read.skip else relation.skipped, columns)


def _values(relation: Relation, requests: list[_Request]) -> list[pl.Series]:
    kinds = [new_categorical() for _ in requests]
    with closing(relation.batches([request.sql for request in requests])) as batches:
        compact = (
            pl.DataFrame(list(map(_Request.compacted, requests, batch.get_columns(), kinds)))
            for batch in batches
        )
        return pl.concat(compact).get_columns()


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
        return open_table(
            audit.source or config.warehouse, audit.table, config.folder, config.lock_wait
        )
    assert audit.query
    return open_query(config, audit.source, audit.query, as_of)
