"""A first config for a file or a table, with its guesses marked."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from importlib.resources import files
from pathlib import Path

import polars as pl
from jinja2 import Environment

from fairsoft.config import FORMATS_OF_OPTION, ReadOptions, Recode, file_format
from fairsoft.errors import InputError
from fairsoft.limits import MAX_CLUSTERS, MAX_GROUPS
from fairsoft.location import Location
from fairsoft.settings import Settings
from fairsoft.sources.columns import MISSING_MARKS, Field, Rows, folded, to_numbers
from fairsoft.sources.files import open_file
from fairsoft.sources.relation import Relation, open_table
from fairsoft.text import column_key
from fairsoft.warehouse.connection import connect
from fairsoft.warehouse.dialects import quoted

SAMPLED_VALUES = 6_000_000
# A first audit should be quick to run and to read. Other candidates are listed in a comment.
MOST_FEATURES = 8
MOST_PROTECTED = 2
# A feature that would leave out more of the records than this is not worth it.
MOST_MISSING = 0.05

IDENTIFIER_WORDS = {"id", "key", "uuid", "guid", "nbr", "no", "code", "zip", "postcode", "phone"}
SEGMENT_WORDS = {"segment", "cluster", "tier", "persona"}
# For each kind of attribute, commonest first: words in its column's name, and telling values.
PROTECTED_SIGNS: list[tuple[set[str], set[str]]] = [
    ({"sex", "gender"}, {"female", "male", "f", "m", "woman", "man"}),
    ({"race", "ethnicity", "ethnic"}, {"white", "black", "asian", "caucasian", "hispanic"}),
    ({"marital"}, {"married", "divorced", "widowed"}),
    ({"religion", "disability", "disabled", "nationality", "citizenship", "orientation"}, set()),
]
AGE_BANDS = (30.0, 45.0, 60.0)


@dataclass(frozen=True)
class Sample:
    """The first values of one column."""

    name: str
    text: pl.Series
    numbers: pl.Series | None  # None unless all values are numbers or missing

    @cached_property
    def words(self) -> set[str]:
        return {word.lower() for word in re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", self.name)}

    @cached_property
    def distinct(self) -> pl.Series:
        values = self.text.drop_nulls().unique().sort()
        return values.filter(values.str.strip_chars() != "")

    @property
    def is_unique(self) -> bool:
        return len(self.distinct) == len(self.text)

    @property
    def missing_share(self) -> float:
        present = 0 if self.numbers is None else int(self.numbers.is_finite().sum())
        return 1 - present / len(self.text)


@dataclass(frozen=True)
class Guesses:
    key: str | None
    features: list[str]
    other_features: list[str]
    drop_missing: bool
    protected: list[str]
    other_protected: list[str]
    label: str | None
    n_clusters: int
    recode: dict[str, Recode]


def guess(
    relation: Relation, options: ReadOptions, protected: Sequence[str], needs_key: bool
) -> Guesses:
    """`protected` holds the user's own choice, if any."""
    chosen = [relation.column(name).name.strip() for name in protected]
    samples = _samples(relation, options)
    key = _key(samples, needs_key, chosen)
    rest = [sample for sample in samples if sample is not key]
    label = next((s for s in rest if s.name not in chosen and _is_segment(s)), None)
    rest = [sample for sample in rest if sample is not label]

    candidates = [s for name in chosen for s in rest if s.name == name] or _protected(rest)
    attributes = candidates if chosen else candidates[:MOST_PROTECTED]
    if not attributes:
        raise InputError("No column looks like a protected attribute. Name one with --protected.")
    taken = {sample.name for sample in candidates}
    numeric = [sample for sample in rest if sample.name not in taken and _is_feature(sample)]
    features = sorted(numeric, key=lambda sample: sample.missing_share > 0)[:MOST_FEATURES]
    if not features and not label:
        raise InputError(
            "No column holds numbers to cluster on, or looks like a segment. If the numbers were "
            "misread, see --decimal, --missing and --skip."
        )
    points = pl.DataFrame({s.name: s.numbers for s in features}).drop_nulls().unique()
    return Guesses(
        key=key.name if key else None,
        features=[sample.name for sample in features],
        other_features=[sample.name for sample in numeric if sample.name not in points],
        drop_missing=any(sample.missing_share for sample in features),
        protected=[sample.name for sample in attributes],
        other_protected=[sample.name for sample in candidates[len(attributes) :]],
        label=label.name if label else None,
        n_clusters=min(Settings().n_clusters, len(points)),
        recode={s.name: rule for s in attributes if (rule := _recode(s)) != Recode()},
    )


def lacks_header(relation: Relation) -> bool:
    """Whether the header is a record: all numbers, or with a name that recurs in its column."""
    names = pl.Series([column.name.strip() for column in relation.columns])
    values = relation.head([column.as_text for column in relation.columns], n_rows=1000)
    recurs = any(
        name and (column == name).any() for name, column in zip(names, values, strict=True)
    )
    is_number = names.cast(pl.Float64, strict=False).is_not_null()
    return is_number.all() or (recurs and is_number.any())


def _samples(relation: Relation, options: ReadOptions) -> list[Sample]:
    """Columns that a config could not name, being unnamed or named twice, are left out."""
    keys = [column_key(column.name) for column in relation.columns]
    columns = [
        c for c, key in zip(relation.columns, keys, strict=True) if key and keys.count(key) == 1
    ]
    expressions = [column.as_text for column in columns] or ["1"]
    texts = relation.head(expressions, n_rows=SAMPLED_VALUES // len(expressions))
    if texts[0].is_empty():
        raise InputError("The source has no rows to judge its columns by.")
    samples = []
    for column, text in zip(columns, texts, strict=False):
        field = Field(column.name, "feature", column, Recode(), options)
        numbers = None
        with suppress(InputError):
            numbers = to_numbers(text, field, Rows())
        samples.append(Sample(column.name.strip(), text, numbers))
    return samples


def _key(samples: list[Sample], needs_key: bool, chosen: list[str]) -> Sample | None:
    """Unique numbers may be measurements, unless they are named as a key or come first."""
    unique = [sample for sample in samples if sample.is_unique and sample.name not in chosen]
    named = [sample for sample in unique if sample.words & IDENTIFIER_WORDS]
    counting = [s for s in unique if s is samples[0] and s.text.str.contains(r"^\d+$").all()]
    serial = [s for s in counting if needs_key or (s.numbers is not None and s.numbers.is_sorted())]
    textual = [sample for sample in unique if needs_key and sample.numbers is None]
    return next(iter(named + serial + textual), None)


def _is_segment(sample: Sample) -> bool:
    is_complete = sample.text.is_in(sample.distinct.implode()).fill_null(False).all()
    return (
        bool(sample.words & SEGMENT_WORDS) and is_complete and len(sample.distinct) <= MAX_CLUSTERS
    )


def _is_feature(sample: Sample) -> bool:
    is_measured = sample.missing_share <= MOST_MISSING and not sample.words & IDENTIFIER_WORDS
    return is_measured and len(sample.distinct) > 1


def _protected(samples: list[Sample]) -> list[Sample]:
    """The likeliest first. Without any sign, the column of text with the fewest values."""
    possible = [sample for sample in samples if 2 <= len(sample.distinct) <= MAX_GROUPS]
    signalled = {
        sample.name: sample
        for words, values in PROTECTED_SIGNS
        for sample in possible
        if sample.words & words or len(values.intersection(folded(sample.distinct))) >= 2
    }
    textual = [sample for sample in possible if sample.numbers is None and not sample.is_unique]
    return list(signalled.values()) or sorted(textual, key=lambda s: len(s.distinct))[:1]


def _recode(sample: Sample) -> Recode:
    if sample.numbers is not None and "age" in sample.words:
        return Recode(bands=AGE_BANDS)
    spelling = folded(sample.distinct)
    means_unknown = spelling.is_in(MISSING_MARKS) | spelling.str.starts_with("unknown")
    return Recode(unknown=tuple(sample.distinct.filter(means_unknown)))


WAREHOUSE = "warehouse.duckdb"


def config_for_file(
    path: Path, options: ReadOptions, protected: Sequence[str], folder: Path
) -> str:
    """The text of a config that will lie in `folder`."""
    guessed: dict[str, object] = {}
    if file_format(path) in FORMATS_OF_OPTION["columns"] and not options.columns:
        with open_file(path, options) as relation:
            if lacks_header(relation):
                guessed["columns"] = tuple(f"column_{n + 1}" for n in range(len(relation.columns)))
                if relation.skipped and options.skip is None:
                    guessed["skip"] = relation.skipped
    options = options.model_copy(update=guessed)
    with open_file(path, options) as relation:
        guesses = guess(relation, options, protected, needs_key=False)
    return _render(
        name=_audit_name(path.stem) or _audit_name(path.parent.name) or "records",
        warehouse=WAREHOUSE,
        file=_seen_from(folder, path),
        read=options.model_dump(exclude_defaults=True),
        guessed_options=guessed,
        guesses=guesses,
        protected_is_chosen=bool(protected),
    )


def config_for_table(
    location: Location, table: str | None, protected: Sequence[str], folder: Path
) -> str:
    """A DuckDB file takes the results too. On a server, the login may well be for reading only."""
    table = table or _only_table(location)
    with open_table(location, table, folder) as relation:
        guesses = guess(relation, ReadOptions(), protected, needs_key=True)
    return _render(
        name=_audit_name(table.rpartition(".")[2]) or "records",
        warehouse=_seen_from(folder, location.file) if location.file else WAREHOUSE,
        source=None if location.file else location.without_password(),
        table=table,
        query=f"select row_number() over () as fairsoft_row, * from {relation.sql}",
        guesses=guesses,
        protected_is_chosen=bool(protected),
    )


def _only_table(location: Location) -> str:
    with connect(location) as connection:
        rows = connection.query(connection.dialect.list_tables).rows()
    tables = [
        ".".join(part if re.fullmatch(r"[a-z0-9_]+", part) else quoted(part) for part in row)
        for row in rows
    ]
    if len(tables) != 1:
        raise InputError(
            f"Name a table with --table. {location} has: {', '.join(tables) or 'none'}"
        )
    return tables[0]


def _audit_name(text: str) -> str:
    return "_".join(re.findall(r"[a-z0-9]+", text.lower()))


def _seen_from(folder: Path, path: Path) -> str:
    """Relative if the file is under the config's folder, so that the two can move together."""
    path, folder = path.parent.resolve() / path.name, folder.resolve()
    return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


def _render(**values: object) -> str:
    environment = Environment(trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = _toml
    template = files("fairsoft.sources").joinpath("starter.toml.jinja").read_text(encoding="utf-8")
    return environment.from_string(template).render(values)


def _toml(value: object) -> str:
    """JSON's strings, numbers and arrays are TOML's too, but for one control character."""
    return json.dumps(value, ensure_ascii=False).replace("\x7f", r"\u007f")
