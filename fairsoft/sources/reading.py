"""One audit's records: fetched, checked and sorted by key."""

from datetime import date

import numpy as np
import polars as pl

from fairsoft.config import Audit, Config
from fairsoft.errors import InputError
from fairsoft.limits import MAX_CLUSTERS, MAX_GROUPS
from fairsoft.numerics.blocks import Bools, Floats, Ints
from fairsoft.numerics.groups import UNKNOWN, Attribute, intersect
from fairsoft.problems import noting, refusal
from fairsoft.sources.columns import examples, key_order, row_numbers, to_categories, to_numbers
from fairsoft.sources.fetching import Fetched, fetch
from fairsoft.sources.fingerprint import fingerprint
from fairsoft.sources.records import Records, Segmentation
from fairsoft.sources.segmentation import from_labels, from_probabilities
from fairsoft.text import counted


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
