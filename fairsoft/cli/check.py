"""`fairsoft check`."""

from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from zoneinfo import ZoneInfo

import typer

from fairsoft.cli.options import DEFAULT_PATH, AsOf, ConfigPath
from fairsoft.cli.terminal import complain, plain, show, table
from fairsoft.config import Audit, Config, load_config
from fairsoft.errors import COULD_NOT_RUN, FairsoftError, InputError

if TYPE_CHECKING:
    from fairsoft.sources.records import Records


def check(
    audits: Annotated[
        list[str] | None, typer.Argument(help="The audits to check. Default: all.")
    ] = None,
    config_path: ConfigPath = DEFAULT_PATH,
    as_of: AsOf = None,
) -> None:
    """Check the config, the connections and the data, without fitting or writing.

    Exit status: 0 ready to run, 2 problems found.
    """
    config = load_config(config_path)
    problems = []
    try:
        _check_warehouse(config)
    except FairsoftError as error:
        problems.append(f"warehouse: {error}")
    for name in dict.fromkeys(audits or config.audits):
        try:
            _check_audit(config, name, as_of.date() if as_of else None)
        except FairsoftError as error:
            problems.append(f"{name}: {error}")
    for problem in problems:
        complain(problem)
    if problems:
        raise typer.Exit(COULD_NOT_RUN)
    show("No problems found.")


def _check_warehouse(config: Config) -> None:
    from fairsoft.warehouse.connection import connect
    from fairsoft.warehouse.schema import check_name, stored_version

    check_name(config.warehouse)
    path = Path(config.warehouse.address)
    if not config.warehouse.is_missing:
        with connect(config.warehouse, wait=config.lock_wait) as connection:
            stored_version(connection)
    elif not path.parent.is_dir():
        raise InputError(f"The folder {path.parent} does not exist. Create it.")


def _check_audit(config: Config, name: str, as_of: date | None) -> None:
    from fairsoft.numerics.member import Problem
    from fairsoft.sources import read_records

    audit = config.audit(name)
    records = read_records(config, name, as_of or datetime.now(ZoneInfo(audit.timezone)).date())
    _show_counts(name, audit, records)
    if audit.model:
        Problem.of(records.features, records.attributes, audit.model, audit.min_group_size)


def _show_counts(name: str, audit: Audit, records: "Records") -> None:
    sizes = [f"records {len(records.keys):,}", f"features {len(records.feature_names)}"]
    if records.n_dropped:
        sizes.append(f"dropped {records.n_dropped:,}")
    if records.existing:
        sizes.append(f"existing segments {len(records.existing.names)}")

    rows, notes = [], list(records.notes)
    for attribute in records.attributes:
        is_judged = attribute.counts >= audit.min_group_size
        for group, count, judged in zip(attribute.groups, attribute.counts, is_judged, strict=True):
            rows.append(
                [attribute.name, group, f"{count:,}", "" if judged else "too small to judge"]
            )
        if attribute.n_unknown:
            rows.append([attribute.name, "", f"{attribute.n_unknown:,}", "group unknown"])
        if is_judged.sum() < 2:
            notes.append(
                f"{attribute.name!r} cannot be judged: that takes two groups of at least "
                f"{audit.min_group_size} records (min_group_size)."
            )
    groups = table(["attribute", "group", "records", ""], rows, numeric=["records"])
    show(plain(f"{name}: {', '.join(sizes)}", "bold"), groups, *(f"Note: {n}" for n in notes), "")
