"""A scorecard as one `select`, for any of six databases. It mirrors `card` step for step."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from decimal import Decimal
from functools import cache, partial, reduce
from itertools import count, groupby
from string import ascii_lowercase
from typing import Any, Literal, get_args

from sqlglot import Dialect, exp

from fairsoft.errors import InputError
from fairsoft.scorecard.card import (
    ROW_KEY,
    SEGMENT,
    SPACES,
    WHOLE_NUMBER,
    Cut,
    LevelBands,
    Likeliest,
    Number,
    NumberBands,
    Scorecard,
    Text,
    Way,
    small,
)
from fairsoft.text import on_one_line
from fairsoft.warehouse.dialects import DIALECTS

Engine = Literal["duckdb", "postgres", "snowflake", "bigquery", "databricks", "trino"]
ENGINES: tuple[Engine, ...] = get_args(Engine)
LARGEST_DOUBLE = 1.7976931348623157e308
# Stands for the table while the rest is laid out. No name or level can hold it.
SOURCE = "\0"
Sql = Any  # a node of sqlglot's tree
# Each step adds columns to the one before: how their names start, and what the reader is told.
STEPS = {
    "columns": ("read", "Text loses its capitals, odd spaces and last full stop. NULL is ''."),
    "recodes": ("recoded", "Values that stand for another number, or for none."),
    "numbers": ("number", "NaN and infinity count as missing."),
    "today": ("today", "The segment that each record has now."),
    "totals": ("points", "The scorecard: each line gives the points for one band."),
}


def to_sql(
    card: Scorecard,
    source: str,
    engine: str,
    *,
    key: str | None,
    result: str = SEGMENT,
    numbered: bool = False,
    decimal_marks: Mapping[str, str] | None = None,
    heading: Sequence[str] = (),
    escape: Callable[[str], str] = str,
) -> str:
    """Select the key and the segment from `source`, which is SQL already.

    Without a key, rows are `numbered`, or else keep all their columns. `escape` is applied to
    all but `source`. Columns of text with `decimal_marks` may set off thousands.
    """
    writer = _Writer(
        card, _known(engine), decimal_marks or {}, keeps_all=key is None and not numbered
    )
    comments = "".join(f"-- {on_one_line(line)}".rstrip() + "\n" for line in heading)
    return escape(comments + writer.select(key, result)).replace(SOURCE, source)


def table_sql(table: str, engine: str) -> str:
    """A table's name as the config takes it, with dots between its parts."""
    if not table.strip(". "):
        raise InputError("Give the name of the table to score.")
    if _known(engine) in DIALECTS:
        return DIALECTS[engine].table(table)
    return exp.to_table(DIALECTS["duckdb"].table(table), dialect="duckdb").sql(engine)


def _known(engine: str) -> str:
    if engine not in ENGINES:
        raise InputError(f"There is no SQL for {engine!r}. Choose one of {', '.join(ENGINES)}.")
    return engine


class _Writer:
    def __init__(
        self, card: Scorecard, engine: str, decimal_marks: Mapping[str, str], keeps_all: bool
    ) -> None:
        self.card, self.engine = card, engine
        self.decimal_marks, self.keeps_all = decimal_marks, keeps_all
        self.steps: dict[str, dict[str, Sql]] = {step: {} for step in STEPS}

    def select(self, key: str | None, result: str) -> str:
        card = self.card
        inputs = list(map(self.feature, card.features))
        today = self.today(card.today) if card.today else None
        totals = {way: self.total(way, inputs, today) for way in card.ways}
        if today is None:
            segment = self.winner({way.segment: total for way, total in totals.items()})
        else:
            staying = exp.Literal.number(0)
            moves = {
                origin: {origin: staying} | {way.segment: totals[way] for way in ways}
                for origin in card.segments
                if (ways := card.ways_from(origin))
            }
            branches = [(self.text(origin), self.winner(to)) for origin, to in moves.items()]
            segment = _case(branches, today, subject=today)

        first: Sql = exp.Star()
        last: Sql = exp.Star()
        if not self.keeps_all:
            own = exp.Window(this=exp.RowNumber()) if key is None else self.column(key)
            first = exp.alias_(own, ROW_KEY)
            last = exp.alias_(exp.column(ROW_KEY), self.column(key or ROW_KEY).this)
        query = exp.select(last, exp.alias_(exp.cast(segment, "text"), result))
        table: Sql = exp.Table(
            this=exp.var(SOURCE), alias=exp.TableAlias(this=exp.to_identifier("source_rows"))
        )
        for step, columns in self.steps.items():
            if not columns and step != "columns":
                continue
            rows = exp.select(first, *map(exp.alias_, columns.values(), columns)).from_(table)
            rows.add_comments([STEPS[step][1]])
            if self.engine == "postgres":
                # Or it would work a step out again wherever it is used. Rows still stream.
                rows = rows.offset(0, copy=False)
            query = query.with_(f"scorecard_{step}", rows, copy=False)
            first, table = exp.Star(), exp.table_(f"scorecard_{step}")
        return str(_layout(self.engine)().generate(query.from_(table, copy=False)))

    def feature(self, feature: NumberBands | LevelBands) -> Sql:
        source = feature.source
        if isinstance(source, Text):
            return self.spelling(source.column, source.names)
        return self.number(source.number if isinstance(source, Cut) else source)

    def today(self, source: Text | Cut | Likeliest) -> Sql:
        if isinstance(source, Text):
            names = {text: self.text(name) for text, name in source.names.items()}
            spelling = self.spelling(source.column, names)
            segment = self.lookup(spelling, names, _call("trim", self.written(source.column)))
        elif isinstance(source, Cut):
            bands = list(map(self.text, (None, *source.names)))
            segment = _by_band(self.number(source.number), source.edges, bands)
        else:
            values = list(map(self.number, source.numbers))
            unknown = exp.or_(*(value.is_(exp.null()) for value in values))
            likeliest = self.winner(dict(zip(source.names, values, strict=True)))
            segment = _case([(unknown, exp.null())], likeliest)
        return self.add("today", "segment", segment)

    def total(self, way: Way, inputs: Sequence[Sql], today: Sql | None) -> Sql:
        terms = [
            self.points(feature, value, points)
            for feature, value, points in zip(self.card.features, inputs, way.points, strict=True)
            if any(points)
        ]
        total = _joined(exp.Add, [exp.Literal.number(way.base), *terms])
        if today is None:
            return self.add("totals", way.segment, total)
        total = _case([(today.eq(self.text(way.origin)), total)])
        return self.add("totals", f"{way.origin} to {way.segment}", total)

    def points(self, feature: NumberBands | LevelBands, value: Sql, points: Sequence[int]) -> Sql:
        by_band = list(map(exp.Literal.number, points))
        if isinstance(feature, NumberBands):
            return _by_band(value, feature.edges, by_band)
        by_level = dict(zip((None, *feature.encoding.levels), by_band, strict=False))
        other = by_band[-1 if feature.encoding.pooled else 0]
        source = feature.source
        if isinstance(source, Cut):
            named = [by_level.get(name, other) for name in (None, *source.names)]
            return _by_band(value, source.edges, named)
        by_text = {text: by_level.get(name, other) for text, name in source.names.items()}
        return self.lookup(value, by_text, other)

    def winner(self, totals: Mapping[str, Sql]) -> Sql:
        if len(totals) == 1:
            return self.text(next(iter(totals)))
        # None of them is null here, so a plain call will do in every database.
        highest = _call("greatest", *(total.copy() for total in totals.values()))
        return _case([(total, self.text(name)) for name, total in totals.items()], subject=highest)

    def number(self, source: Number) -> Sql:
        """A finite double, or null. Text that is no number stops the query, as it does a run."""
        name = source.column
        recodes = {
            old: exp.null() if new is None else _double(new) for old, new in source.recodes.items()
        }
        if source.written_as == "text":
            spelling, digits = self.spelling(name, recodes), self.written(name)
            if mark := self.decimal_marks.get(name):
                thousands = "[, '’]" if mark == "." else "[. '’]"
                digits = self.replaced(self.replaced(digits, thousands, ""), ",", ".")
            value = self.lookup(spelling, recodes, exp.cast(digits, "double"))
            value = self.add("recodes", name, value)
        else:
            value = self.column(name)
            if source.written_as == "money":
                value = exp.cast(value, "decimal")
            value = self.add("columns", name, exp.cast(value, "double"))
            if changes := [(value.eq(_double(float(old))), new) for old, new in recodes.items()]:
                value = self.add("recodes", name, _case(changes, value))
        is_finite = exp.Abs(this=value.copy()) <= _double(LARGEST_DOUBLE)
        return self.add("numbers", name, _case([(is_finite, value)]))

    def written(self, column: str) -> Sql:
        return self.add("columns", f"{column} as written", _as_text(self.column(column)))

    def spelling(self, column: str, known: Iterable[str]) -> Sql:
        """`card.spelling`, as far as it can lead to one of the `known`. Null becomes ''."""
        # LOWER would depend on the database's locale.
        letters = sorted({*ascii_lowercase, *(c for text in known for c in text if c != c.upper())})
        capitals = "".join(c.upper() for c in letters if small(c.upper()) == c)
        spaces = [exp.Chr(expressions=[exp.Literal.number(ord(c))]) for c in SPACES]
        old = _joined(exp.DPipe, [self.text(capitals), *spaces])
        new = self.text("".join(map(small, capitals)) + " " * len(SPACES))
        text = exp.Coalesce(this=_as_text(self.column(column)), expressions=[self.text("")])
        text = _call("trim", self.replaced(_call("translate", text, old, new), " +", " "))
        if any(re.fullmatch(r"-?[0-9]+([.]0+)?", each) for each in known):
            whole = "$1" if self.engine in ("databricks", "trino") else r"\1"
            text = self.replaced(text, WHOLE_NUMBER, whole)
        return self.add("columns", column, self.replaced(text, "[. ]+$", ""))

    def replaced(self, text: Sql, pattern: str, replacement: str) -> Sql:
        every = [self.text("g")] if self.engine in ("duckdb", "postgres") else []
        return _call("regexp_replace", text, self.text(pattern), self.text(replacement), *every)

    def lookup(self, spelling: Sql, results: Mapping[str, Sql], other: Sql) -> Sql:
        texts = defaultdict(list)
        for text, result in sorted(results.items()):
            if result != other:
                texts[result].append(self.text(text))
        branches = [
            (spelling.isin(*each) if len(each) > 1 else spelling.eq(each[0]), result)
            for result, each in texts.items()
        ]
        return _case(branches, other)

    def column(self, name: str) -> Sql:
        # Snowflake keeps a plain name in capitals.
        is_plain = self.engine == "snowflake" and re.fullmatch("[a-z_][a-z0-9_]*", name)
        own = exp.to_identifier(name.upper() if is_plain else name, quoted=True)
        return exp.column(own, "source_rows")

    def text(self, text: str | None) -> Sql:
        if text is None:
            return exp.null()
        if self.engine == "postgres" and "\\" in text:
            return exp.Var(this=DIALECTS["postgres"].string(text).replace("\n", r"\n"))
        return exp.Literal.string(text)

    def add(self, step: str, about: str, value: Sql) -> Sql:
        """Give a value a column in a step, under a name that every database takes as it is."""
        words = "_".join(re.findall("[a-z0-9]+", about.lower()))[:36]
        stem = f"{'scorecard_' if self.keeps_all else ''}{STEPS[step][0]}_{words}"
        taken = {name for columns in self.steps.values() for name in columns}
        names = (stem + f"_{number}" * (number > 1) for number in count(1))
        name = next(name for name in names if name not in taken)
        self.steps[step][name] = value
        return exp.column(name)


def _by_band(value: Sql, edges: Sequence[float], results: Sequence[Sql]) -> Sql:
    """`results` starts with that for null. Neighbours that give the same are one band."""
    missing, *known = results
    runs = [list(run)[-1] for _, run in groupby(range(len(known)), known.__getitem__)]
    branches = [(value < _double(edges[band]), known[band]) for band in runs[:-1]]
    return _case([(value.is_(exp.null()), missing), *branches], known[-1])


def _case(branches: Sequence[tuple[Sql, Sql]], other: Sql = None, subject: Sql = None) -> Sql:
    if not branches:
        return other
    ifs = [exp.If(this=when.copy(), true=then.copy()) for when, then in branches]
    return exp.Case(this=subject and subject.copy(), ifs=ifs, default=other and other.copy())


def _joined(operator: type[exp.Expression], terms: Iterable[Sql]) -> Sql:
    return reduce(lambda left, right: operator(this=left, expression=right), terms)


def _call(function: str, *arguments: Sql) -> Sql:
    return exp.Anonymous(this=function, expressions=list(arguments))


def _as_text(value: Sql) -> Sql:
    return exp.cast(value, "text")


def _double(number: float) -> Sql:
    """A long decimal can lose its last bit on the way to a double, so it gets an exponent."""
    exact = Decimal(repr(number)).normalize()
    plain = f"{exact:f}"
    return exp.Literal.number(plain if len(plain) <= 15 else f"{exact:e}")


@cache
def _layout(engine: str) -> Any:
    """A generator that gives each band a line, so that the SQL reads as a table of points."""
    dialect = Dialect.get_or_raise(engine)

    class Layout(dialect.generator_class):  # type: ignore[misc,name-defined]
        def case_sql(self, case: exp.Case) -> str:
            lines = [
                f"WHEN {self.sql(branch, 'this')} THEN {self.sql(branch, 'true')}"
                for branch in case.args["ifs"]
            ]
            lines += [f"ELSE {self.sql(case, 'default')}"] if case.args.get("default") else []
            start = f"CASE {self.sql(case, 'this')}".rstrip()
            if len(lines) == 1 and "\n" not in lines[0]:
                return f"{start} {lines[0]} END"
            return "\n".join([start, *map(self.indent, lines), "END"])

        def add_sql(self, total: exp.Add) -> str:
            return "\n+ ".join(map(self.sql, total.flatten()))

    return partial(Layout, dialect=dialect, pretty=True, max_text_width=400)
