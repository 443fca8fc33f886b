"""Where a database is. Printing a location never shows its password."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self
from urllib.parse import unquote

from fairsoft.errors import InputError

# Stricter than libpq, which takes the tail of a password with a bare @ or / for the host's name.
_URI = re.compile(
    r"(?P<scheme>postgres(?:ql)?)://(?:(?P<user>[^:@/?]*)(?::[^@/]*)?@)?(?P<place>[^@?]*)"
    r"(?:\?(?P<options>[^@]*))?"
)


@dataclass(frozen=True)
class Location:
    address: str = field(repr=False)  # a DuckDB file's absolute path, or a PostgreSQL URI

    def __post_init__(self) -> None:
        if self.kind == "postgres" and not _URI.fullmatch(self.address):
            raise InputError(
                "The PostgreSQL address has a stray @ or /. In a user name or password, write "
                "@ as %40, / as %2F and % as %25."
            )

    @classmethod
    def parse(cls, text: str, folder: Path) -> Self:
        """Read a config value. A relative path starts from `folder`."""
        location = cls(text)
        if location.kind == "postgres":
            return location
        if not text.strip() or "://" in text or "password=" in text:
            raise InputError(
                "A database is the path of a DuckDB file, or postgresql://user@host:port/name."
            )
        return cls(str(folder / Path(text).expanduser()))

    @property
    def kind(self) -> str:
        """The name of its dialect."""
        is_uri = self.address.startswith(("postgresql://", "postgres://"))
        return "postgres" if is_uri else "duckdb"

    @property
    def file(self) -> Path | None:
        """The DuckDB file, if that is what it is."""
        return Path(self.address) if self.kind == "duckdb" and self != IN_MEMORY else None

    @property
    def is_missing(self) -> bool:
        """Whether it is a DuckDB file that is yet to be made."""
        return self.file is not None and not self.file.exists()

    @property
    def is_postgres(self) -> bool:
        return self.kind == "postgres"

    def without_password(self) -> str:
        """An address that still connects, once the password is given in some other way."""
        uri = _URI.fullmatch(self.address)
        if uri is None:
            return self.address
        user = f"{uri['user']}@" if uri["user"] else ""
        options = [
            option
            for option in (uri["options"] or "").split("&")
            if "password" not in unquote(option.partition("=")[0])
        ]
        return f"{uri['scheme']}://{user}{uri['place']}?{'&'.join(options)}".removesuffix("?")

    def __str__(self) -> str:
        uri = _URI.fullmatch(self.address)
        return f"postgresql://{uri['place']}" if uri else self.address


# An empty DuckDB database that ends with its connection, for reading files.
IN_MEMORY = Location(":memory:")
