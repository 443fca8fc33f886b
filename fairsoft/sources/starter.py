"""A first config for a file or a table, with its guesses marked."""

import json
import re
from collections.abc import Sequence
from importlib.resources import files
from pathlib import Path

from jinja2 import Environment

from fairsoft.config import FORMATS_OF_OPTION, ReadOptions, file_format
from fairsoft.errors import InputError
from fairsoft.sources.files import open_file
from fairsoft.sources.guesses import guess, lacks_header
from fairsoft.sources.tables import open_table
from fairsoft.warehouse.database import connect, quoted
from fairsoft.warehouse.location import Location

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
        warehouse=WAREHOUSE if location.is_postgres else _seen_from(folder, Path(location.address)),
        source=location.without_password() if location.is_postgres else None,
        table=table,
        query=f"select row_number() over () as fairsoft_row, * from {relation.sql}",
        guesses=guesses,
        protected_is_chosen=bool(protected),
    )


def _only_table(location: Location) -> str:
    with connect(location) as connection:
        rows = connection.query(
            """select cast(table_schema as text) as schema_name, cast(table_name as text) as name
            from information_schema.tables
            where table_schema not in ('information_schema', 'pg_catalog', 'fairsoft')
            order by schema_name, name"""
        ).rows()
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
