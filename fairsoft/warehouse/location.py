"""Where a database is. Printing a location never shows its password."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import urlsplit


@dataclass(frozen=True)
class Location:
    address: str = field(repr=False)  # a DuckDB file's absolute path, or a PostgreSQL URI

    @classmethod
    def parse(cls, text: str, folder: Path) -> Self:
        """Read a config value. A relative path starts from `folder`."""
        location = cls(text)
        return location if location.is_postgres else cls(str(folder / Path(text).expanduser()))

    @property
    def is_postgres(self) -> bool:
        return self.address.startswith(("postgresql://", "postgres://"))

    def __str__(self) -> str:
        if not self.is_postgres:
            return self.address
        parts = urlsplit(self.address)
        return f"postgresql://{parts.netloc.rpartition('@')[2]}{parts.path}"
