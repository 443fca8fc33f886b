"""`fairsoft.toml`, checked and typed."""

import difflib
import os
import re
import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    SecretStr,
    ValidationError,
    ValidationInfo,
    model_validator,
)

from fairsoft.errors import InputError
from fairsoft.numerics.settings import Settings
from fairsoft.warehouse.location import Location

DEFAULT_PATH = Path("fairsoft.toml")


def _from_environment(value: object) -> object:
    def lookup(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"the environment variable {match[1]} is not set")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", lookup, value) if isinstance(value, str) else value


def _folder(info: ValidationInfo) -> Path:
    return info.context["folder"] if info.context else Path.cwd()


def _location(value: object, info: ValidationInfo) -> object:
    address = _from_environment(value)
    return Location.parse(address, _folder(info)) if isinstance(address, str) else address


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return _folder(info) / path.expanduser()


FromEnvironment = BeforeValidator(_from_environment)
Database = Annotated[Location, BeforeValidator(_location), PlainSerializer(str)]
File = Annotated[Path, FromEnvironment, AfterValidator(_beside_config)]
Share = Annotated[float, Field(ge=0, le=1)]


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


class Existing(Table):
    """The columns that hold the user's own segmentation."""

    label: str | None = None
    probabilities: tuple[str, ...] = ()

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.label is None) == (not self.probabilities):
            raise ValueError("give either label or probabilities")
        return self


class Thresholds(Table):
    min_balance: Share = 0.8
    min_impact_ratio: Share = 0.8
    max_balance_drop: Share = 0.05
    confidence: float = Field(default=0.95, gt=0, lt=1)


class ReadOptions(Table):
    """What a file cannot say about itself."""

    delimiter: str | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    skip: int | None = Field(default=None, ge=0)
    columns: tuple[str, ...] = ()
    missing: tuple[str, ...] | None = None
    sheet: str | None = None


class Recode(Table):
    """How one column's values are changed as they are read."""

    map: dict[str, str | float] = {}
    unknown: tuple[str, ...] = ()
    bands: tuple[float, ...] = ()


class Audit(Table):
    source: Database | None = None
    table: str | None = None
    query: str | None = None
    file: File | None = None
    key: str | None = None
    features: tuple[str, ...] = ()
    protected: tuple[str, ...] = Field(min_length=1)
    intersections: tuple[tuple[str, ...], ...] = ()
    min_group_size: int = Field(default=30, ge=1)
    missing_features: Literal["error", "drop"] = "error"
    schedule: str | None = None
    timezone: str = "UTC"
    model: Settings | None = None
    existing: Existing | None = None
    thresholds: Thresholds = Thresholds()
    read: ReadOptions = ReadOptions()
    recode: dict[str, Recode] = {}


class Config(Table):
    warehouse: Database
    lock_wait: float = Field(default=300, ge=0)  # seconds
    keep_runs: int | None = Field(default=None, ge=1)
    webhook: Annotated[SecretStr, FromEnvironment] | None = None
    dask: Annotated[str, FromEnvironment] | None = None
    audits: dict[str, Audit] = Field(min_length=1)

    def audit(self, name: str) -> Audit:
        if name not in self.audits:
            close = difflib.get_close_matches(name, self.audits, n=1, cutoff=0)
            raise InputError(f"There is no audit named {name!r}. Did you mean {close[0]!r}?")
        return self.audits[name]


def load_config(path: Path) -> Config:
    document: dict[str, Any] = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    try:
        return Config.model_validate(document, context={"folder": path.resolve().parent})
    except ValidationError as error:
        raise InputError(str(error)) from None
