"""Finished results that the warehouse could not take, kept on disk until it can."""

import hashlib
import logging
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl

from fairsoft.warehouse.location import Location
from fairsoft.warehouse.results import Results, Rows

logger = logging.getLogger(__name__)

SUFFIX = ".run"


@dataclass(frozen=True)
class Spool:
    """A folder for each run, with a Parquet file for each part. It appears whole or not at all."""

    folder: Path

    @classmethod
    def of(cls, warehouse: Location) -> Self:
        if not warehouse.is_postgres:
            return cls(Path(f"{warehouse.address}.pending"))
        state = Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local" / "state")
        name = hashlib.sha256(str(warehouse).encode()).hexdigest()[:16]
        return cls(state / "fairsoft" / f"{name}.pending")

    def run_ids(self) -> list[str]:
        return sorted(path.stem for path in self.folder.glob(f"*{SUFFIX}"))

    def keep(self, results: Results) -> None:
        if results.run_id in self.run_ids():
            return
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(suffix=".partial", dir=self.folder) as scratch:
            partial = Path(scratch, results.run_id)
            partial.mkdir(mode=0o700)
            for position, rows in enumerate(results.parts):
                with (partial / f"{position:03}.{rows.table}.parquet").open("wb") as file:
                    rows.frame.write_parquet(file, compression="lz4")
                    file.flush()
                    os.fsync(file.fileno())
            partial.rename(self._path(results.run_id))

    def load(self, run_id: str) -> Results | None:
        """None if the files are damaged. They are set aside, so that they stop no later run."""
        path = self._path(run_id)
        try:
            parts = tuple(
                Rows(file.name.split(".")[1], pl.read_parquet(file, glob=False))
                for file in sorted(path.iterdir())
            )
        except PermissionError:
            logger.warning("Left the results in %s for the user who may read them.", path)
            return None
        except (OSError, pl.exceptions.PolarsError) as error:
            aside = path.rename(path.with_suffix(".damaged"))
            logger.warning("Cannot read the kept results, now in %s: %s", aside, error)
            return None
        return Results(run_id, parts)

    def discard(self, run_id: str) -> None:
        shutil.rmtree(self._path(run_id), ignore_errors=True)

    def _path(self, run_id: str) -> Path:
        return self.folder / f"{run_id}{SUFFIX}"
