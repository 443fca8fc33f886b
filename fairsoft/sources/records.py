"""One audit's records: fetched in one pass, checked and sorted by key."""

import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass
from datetime import date
from typing import Literal

import numpy as np
import polars as pl

from fairsoft.config import Audit, Config
from fairsoft.errors import InputError
from fairsoft.limits import MAX_CLUSTERS, MAX_GROUPS
from fairsoft.numerics.blocks import Bools, Floats, Ints
from fairsoft.numerics.groups import UNKNOWN, Attribute, intersect
from fairsoft.numerics.segmentation import Segmentation
from fairsoft.problems import noting, refusal
from fairsoft.sources.columns import (
    Notation,
    check_spellings,
    examples,
    from_labels,
    from_probabilities,
    key_order,
    new_categorical,
    row_numbers,
    to_categories,
    to_numbers,
)
from fairsoft.sources.files import open_file
from fairsoft.sources.relation import Column, Relation, open_query, open_table
from fairsoft.text import counted


@dataclass(frozen=True)
class Records:
    """Sorted by key, so that results do not depend on the order in which a source gives rows."""

    keys: pl.Series  # (records,) text, exactly as the source's database casts the key to text
    feature_names: tuple[str, ...]
    features: Floats  # (records, features) float64, finite, in their own units
    attributes: tuple[Attribute, ...]  # the protected columns, then the intersections
    existing: Segmentation | None
    n_dropped: int  # source rows left out by `missing_features = "drop"`
    notes: tuple[str, ...]  # what reading changed, such as spellings that were merged
    input_hash: str  # of the keys and all audited values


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


def read_records(config: Config, name: str, as_of: date) -> Records:
    """Read the source of audit `name`, or raise one `InputError` with all that is wrong in it."""
    audit = config.audit(name)
    problems: list[str] = []
    fetched = fetch(config, audit, as_of, problems)
    if not fetched.n_rows:
        raise InputError("The source has no rows. Check the export, or the query's filter.")
    notes = []
    if fetched.skipped:
        notes.append(f"Skipped {counted(fetched.skipped, 'row')} above the header.")

    keys, order = _keys(fetched, problems)
    columns, is_complete = _feature_columns(fetched, audit, keys, problems, notes)
    rows = order[is_complete[order]]
    keys = keys.gather(rows)
    attributes = _attributes(fetched, audit, rows, problems, notes)
    features = _stacked(columns, rows)
    existing = None
    with noting(problems):
        existing = _existing(fetched, audit, rows, keys, notes)
    if audit.file and len(rows) and _is_total(int(rows.argmax()), features, attributes):
        problems.append("Its last row holds totals and is not a record. Remove that row.")
    if problems:
        raise refusal("The source", problems)

    return Records(
        keys=keys.alias("row_key"),
        feature_names=audit.features,
        features=features,
        attributes=attributes,
        existing=existing,
        n_dropped=fetched.n_rows - len(rows),
        notes=tuple(notes),
        input_hash=fingerprint(keys, features, attributes, existing),
    )


def _keys(fetched: Fetched, problems: list[str]) -> tuple[pl.Series, Ints]:
    """The keys as read, and their order. Bad keys stay as they are, for the other checks."""
    for keys, notation in fetched.take("key"):
        with noting(problems):
            return keys, key_order(keys, notation.column)
        return keys, np.arange(fetched.n_rows)
    return row_numbers(fetched.n_rows), np.arange(fetched.n_rows)


def _feature_columns(
    fetched: Fetched, audit: Audit, keys: pl.Series, problems: list[str], notes: list[str]
) -> tuple[list[pl.Series], Bools]:
    """Each feature as numbers, and which records to keep."""
    columns, is_complete = [], np.ones(fetched.n_rows, dtype=bool)
    for values, notation in fetched.take("feature"):
        with noting(problems):
            numbers = to_numbers(values, notation, keys)
            columns.append(numbers)
            is_finite = numbers.is_finite().fill_null(False)
            if is_finite.all():
                continue
            fault = (
                f"Feature {notation.column!r} is missing, NaN or infinite in "
                f"{counted(int((~is_finite).sum()))}"
            )
            if audit.missing_features == "error":
                raise InputError(
                    f"{fault} (keys {examples(keys.filter(~is_finite))}). Fill in the values, or "
                    'set missing_features = "drop".'
                )
            notes.append(f"{fault}, left out of the audit.")
            is_complete &= is_finite.to_numpy()
    if not is_complete.any():
        problems.append(f"Every record lacks a feature, so none is left. {' '.join(notes)}")
    return columns, is_complete


def _attributes(
    fetched: Fetched, audit: Audit, rows: Ints, problems: list[str], notes: list[str]
) -> tuple[Attribute, ...]:
    protected = {}
    for values, notation in fetched.take("protected"):
        with noting(problems):
            groups = to_categories(values, rows, notation, MAX_GROUPS)
            protected[notation.column] = Attribute(notation.column, groups.names, groups.codes)
            notes += groups.notes
    attributes = list(protected.values())
    for names in audit.intersections:
        if protected.keys() >= set(names):
            with noting(problems):
                attributes.append(intersect([protected[name] for name in names]))
    return tuple(attributes)


def _existing(
    fetched: Fetched, audit: Audit, rows: Ints, keys: pl.Series, notes: list[str]
) -> Segmentation | None:
    for values, notation in fetched.take("label"):
        labels = to_categories(values, rows, notation, MAX_CLUSTERS)
        notes += labels.notes
        return from_labels(labels, keys, notation.column)
    columns = [
        to_numbers(values.gather(rows), notation, keys)
        for values, notation in fetched.take("probability")
    ]
    if audit.existing and 0 < len(columns) == len(audit.existing.probabilities):
        table = _stacked(columns, np.arange(len(rows)))
        return from_probabilities(table, keys, audit.existing.probabilities)
    return None


def _stacked(columns: list[pl.Series], rows: Ints) -> Floats:
    """(rows, columns). Empties the list as it goes, so that the values are not held twice."""
    table = np.empty((len(rows), len(columns)))
    for column in table.T:
        column[:] = columns.pop(0).to_numpy()[rows]
    return table


def _is_total(record: int, features: Floats, attributes: tuple[Attribute, ...]) -> bool:
    """Whether a record shares no group with another, and has a feature that is all others' sum."""
    codes = [(attribute, attribute.codes[record]) for attribute in attributes]
    if any(code != UNKNOWN and attribute.counts[code] > 1 for attribute, code in codes):
        return False
    own = features[record]
    # In a column that is nearly all zeros, or very short, such a sum can be chance.
    is_telling = (np.count_nonzero(features, axis=0) > 5) & (own != 0)
    return bool((is_telling & np.isclose(features.sum(axis=0), 2 * own)).any())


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


CHUNK = 1 << 18


def fingerprint(
    keys: pl.Series,
    features: Floats,
    attributes: Sequence[Attribute],
    existing: Segmentation | None,
) -> str:
    names = [attribute.groups for attribute in attributes] + [existing.names if existing else ()]
    digest = hashlib.sha256(json.dumps([features.shape, names]).encode())
    arrays: list[tuple[Floats | Ints, str]] = [(features, "<f8")]
    arrays += [(attribute.codes, "<i4") for attribute in attributes]
    arrays += [(existing.responsibilities, "<f4")] if existing else []

    starts = range(0, len(keys), CHUNK)
    for start in starts:
        digest.update(keys.slice(start, CHUNK).str.join("\0").item().encode() + b"\0")
    for array, layout in arrays:
        for start in starts:
            # Adding zero turns -0.0 into 0.0, which some sources do themselves.
            digest.update(np.asarray(array[start : start + CHUNK] + 0, dtype=layout).tobytes())
    return digest.hexdigest()
