"""`fairsoft.toml`, checked and typed."""

import os
import re
import tomllib
import zoneinfo
from collections.abc import Iterable
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from cronsim import CronSim, CronSimError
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
    field_validator,
    model_validator,
)

from fairsoft.errors import InputError
from fairsoft.limits import MAX_CLUSTERS, MAX_FEATURES
from fairsoft.names import column_key, suggestion
from fairsoft.numerics.settings import Settings
from fairsoft.problems import explain, refusal
from fairsoft.warehouse.location import Location

DEFAULT_PATH = Path("fairsoft.toml")

FileFormat = Literal["text", "xlsx", "json", "parquet"]
FORMAT_OF_SUFFIX: dict[str, FileFormat] = {
    ".xlsx": "xlsx",
    ".xlsm": "xlsx",
    ".jsonl": "json",
    ".ndjson": "json",
    ".json": "json",
    ".parquet": "parquet",
}
FORMATS_OF_OPTION = {
    "delimiter": {"text"},
    "encoding": {"text", "json"},
    "skip": {"text", "xlsx"},
    "columns": {"text", "xlsx"},
    "sheet": {"xlsx"},
}


def file_format(path: Path) -> FileFormat:
    return FORMAT_OF_SUFFIX.get(path.suffix.lower(), "text")


def _from_environment(value: object) -> object:
    def lookup(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise ValueError(f"The environment variable {match[1]} is not set.")
        return os.environ[match[1]]

    return re.sub(r"\$\{(\w+)\}", lookup, value) if isinstance(value, str) else value


def _folder(context: Any) -> Path:
    return context["folder"] if context else Path.cwd()


def _location(value: object, info: ValidationInfo) -> Location:
    address = _from_environment(value)
    if isinstance(address, Location):
        return address
    if not isinstance(address, str):
        raise ValueError("Give the path of a DuckDB file or a postgresql:// address, in quotes.")
    return Location.parse(address, _folder(info.context))


def _beside_config(path: Path, info: ValidationInfo) -> Path:
    return _folder(info.context) / path.expanduser()


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    keys = [column_key(name) for name in names]
    if repeated := [name for name, key in zip(names, keys, strict=True) if keys.count(key) > 1]:
        raise ValueError(f"{repeated[0]!r} is listed twice.")
    return names


def _text_or_number(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("Give text in quotes or a number.")
    return value


def _among(names: Iterable[str], others: Iterable[str]) -> list[str]:
    keys = {column_key(other) for other in others}
    return [name for name in names if column_key(name) in keys]


def _refuse(problems: Iterable[str]) -> None:
    if message := " ".join(problems):
        raise ValueError(message)


FromEnvironment = BeforeValidator(_from_environment)
Database = Annotated[Location, BeforeValidator(_location), PlainSerializer(str)]
File = Annotated[Path, FromEnvironment, AfterValidator(_beside_config)]
Share = Annotated[float, Field(ge=0, le=1)]
Names = Annotated[tuple[str, ...], AfterValidator(_distinct)]
Value = Annotated[str, Field(coerce_numbers_to_str=True)]


class Table(BaseModel):
    # An input may be an address with its password.
    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, hide_input_in_errors=True
    )


class Existing(Table):
    """The columns that hold the user's own segmentation."""

    label: str | None = None
    probabilities: Names = Field(default=(), max_length=MAX_CLUSTERS)

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        if (self.label is None) == (not self.probabilities):
            raise ValueError("Give either label or probabilities.")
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
    columns: Names = ()
    missing: tuple[Value, ...] | None = None
    sheet: str | None = None

    @field_validator("delimiter")
    @classmethod
    def _one_character(cls, delimiter: str | None) -> str | None:
        if delimiter in ("tab", r"\t"):
            return "\t"
        if delimiter is not None and (len(delimiter) != 1 or delimiter in '"\r\n'):
            raise ValueError('Give one character, such as ";", or "tab".')
        return delimiter

    @field_validator("encoding")
    @classmethod
    def _known_encoding(cls, encoding: str | None) -> str | None:
        try:
            "a".encode(encoding or "utf-8")
        except LookupError:
            raise ValueError('Unknown encoding. Try "utf-8", "cp1252" or "utf-16".') from None
        return encoding


class Recode(Table):
    """How one column's values are changed as they are read."""

    map: dict[str, Annotated[str | float, BeforeValidator(_text_or_number)]] = {}
    unknown: tuple[Value, ...] = ()
    bands: tuple[float, ...] = ()

    @field_validator("bands")
    @classmethod
    def _rising(cls, bands: tuple[float, ...]) -> tuple[float, ...]:
        if list(bands) != sorted(set(bands)):
            raise ValueError("List the edges between bands in rising order, such as [30, 50].")
        return bands


# Below, checks that span keys are made on the later key and not on the whole table, so that they
# are reported along with the other problems. `info.data` lacks an earlier key that was invalid.


class Origin(Table):
    """Where an audit's rows come from."""

    model_config = ConfigDict(validate_default=True)

    source: Database | None = None
    table: str | None = Field(default=None, min_length=1)
    query: str | None = Field(default=None, min_length=1)
    file: File | None = None
    read: ReadOptions = ReadOptions()

    @field_validator("file")
    @classmethod
    def _one_origin(cls, file: Path | None, info: ValidationInfo) -> Path | None:
        origins = [info.data.get("table", ""), info.data.get("query", ""), file]
        if origins.count(None) != 2:
            raise ValueError("Give exactly one of table, query and file.")
        if file and info.data.get("source"):
            raise ValueError("A file is not read from a database. Remove source.")
        return file

    @field_validator("read")
    @classmethod
    def _options_apply(cls, read: ReadOptions, info: ValidationInfo) -> ReadOptions:
        given = read.model_dump(exclude_defaults=True)
        if not given or "file" not in info.data:
            return read
        if (file := info.data["file"]) is None:
            raise ValueError("These options are for files. Remove them for a table or a query.")
        _refuse(
            f"{option} does not apply to {file.name}. Remove it."
            for option, formats in FORMATS_OF_OPTION.items()
            if option in given and file_format(file) not in formats
        )
        return read


class Audit(Origin):
    key: str | None = None
    features: Names = Field(default=(), max_length=MAX_FEATURES)
    protected: Names = Field(min_length=1)
    intersections: tuple[Names, ...] = ()
    min_group_size: int = Field(default=30, ge=1)
    missing_features: Literal["error", "drop"] = "error"
    schedule: str | None = None
    timezone: str = "UTC"
    model: Settings | None = None
    existing: Existing | None = None
    thresholds: Thresholds = Thresholds()
    recode: dict[str, Recode] = {}

    def recoding(self, column: str) -> Recode:
        return next((self.recode[name] for name in _among(self.recode, [column])), Recode())

    @field_validator("key")
    @classmethod
    def _keyed(cls, key: str | None, info: ValidationInfo) -> str | None:
        if key is None and (info.data.get("table") or info.data.get("query")):
            raise ValueError("A table or a query needs a key: a column that is unique.")
        return key

    @field_validator("features", "protected")
    @classmethod
    def _one_role(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        key = [info.data["key"]] if info.data.get("key") else []
        _refuse(
            [f"{name!r} is the key. Remove it here." for name in _among(names, key)]
            + [
                f"{name!r} is also a feature, so clusters would form along it. Remove it from "
                "features."
                for name in _among(names, info.data.get("features", ()))
            ]
        )
        return names

    @field_validator("intersections")
    @classmethod
    def _of_protected(
        cls, intersections: tuple[tuple[str, ...], ...], info: ValidationInfo
    ) -> tuple[tuple[str, ...], ...]:
        """Check the names, and spell them as `protected` does."""
        if "protected" not in info.data:
            return intersections
        protected = {column_key(name): name for name in info.data["protected"]}
        _refuse(
            f"{name!r} is not in protected. {suggestion(name, protected.values()) or 'Add it.'}"
            for names in intersections
            for name in names
            if column_key(name) not in protected
        )
        spelled = tuple(tuple(protected[column_key(n)] for n in names) for names in intersections)
        if any(len(names) < 2 for names in spelled):
            raise ValueError('Each needs two or more columns, as in [["sex", "region"]].')
        if len(set(map(frozenset, spelled))) < len(spelled):
            raise ValueError("An intersection is listed twice.")
        return spelled

    @field_validator("schedule")
    @classmethod
    def _cron(cls, schedule: str | None) -> str | None:
        if schedule is None:
            return None
        advice = 'Give five cron fields, such as "0 2 * * *" for 02:00 every night.'
        if len(schedule.split()) != 5:
            raise ValueError(advice)
        try:
            CronSim(schedule, datetime.now())
        except CronSimError as error:
            raise ValueError(f"{error}. {advice}") from None
        return schedule

    @field_validator("timezone")
    @classmethod
    def _known_zone(cls, zone: str) -> str:
        if zone != "UTC" and zone not in (known := zoneinfo.available_timezones()):
            advice = suggestion(zone, known) or 'Give a name such as "Europe/Berlin".'
            raise ValueError(f"Unknown time zone. {advice}")
        return zone

    @field_validator("model")
    @classmethod
    def _has_features(cls, model: Settings | None, info: ValidationInfo) -> Settings | None:
        if model and info.data.get("features") == ():
            raise ValueError("A model needs features. List the numeric columns to cluster on.")
        return model

    @field_validator("existing")
    @classmethod
    def _has_subject(cls, existing: Existing | None, info: ValidationInfo) -> Existing | None:
        if existing is None and "model" in info.data and info.data["model"] is None:
            raise ValueError(
                "There is nothing to audit. Add a model table to fit clusters, an existing table "
                "for your own segmentation, or both."
            )
        return existing

    @field_validator("recode")
    @classmethod
    def _of_audited(cls, recode: dict[str, Recode], info: ValidationInfo) -> dict[str, Recode]:
        _distinct(tuple(recode))
        if not {"features", "protected", "existing"} <= info.data.keys():
            return recode
        features, existing = info.data["features"], info.data["existing"]
        label = [existing.label] if existing and existing.label else []
        audited = [*features, *info.data["protected"], *label]
        problems = []
        for name, rule in recode.items():
            is_feature = bool(_among([name], features))
            if not _among([name], audited):
                advice = suggestion(name, audited) or "Remove it."
                problems.append(f"{name!r} is not a feature, protected or the label. {advice}")
            if is_feature and rule.bands:
                problems.append(f"{name!r} is a feature, which cannot be cut into bands.")
            if (is_feature or rule.bands) and any(isinstance(v, str) for v in rule.map.values()):
                problems.append(f"The map of {name!r} must give numbers, without quotes.")
        _refuse(problems)
        return recode


class Config(Table):
    warehouse: Database
    lock_wait: float = Field(default=300, ge=0)  # seconds
    keep_runs: int | None = Field(default=None, ge=1)
    webhook: Annotated[SecretStr, FromEnvironment] | None = None
    dask: Annotated[str, FromEnvironment] | None = None
    audits: dict[str, Audit] = Field(default={}, validate_default=True)
    _folder: Path

    def model_post_init(self, context: Any) -> None:
        self._folder = _folder(context)

    @property
    def folder(self) -> Path:
        """Where relative paths start."""
        return self._folder

    def audit(self, name: str) -> Audit:
        if name not in self.audits:
            advice = suggestion(name, self.audits) or f"The audits are {list(self.audits)}."
            raise InputError(f"There is no audit named {name!r}. {advice}")
        return self.audits[name]

    @field_validator("audits")
    @classmethod
    def _some_audit(cls, audits: dict[str, Audit]) -> dict[str, Audit]:
        if not audits:
            raise ValueError("There are no audits. Add an [audits.NAME] table.")
        return audits

    @field_validator("webhook")
    @classmethod
    def _web_address(cls, webhook: SecretStr | None) -> SecretStr | None:
        if webhook is not None and not re.match(r"https?://\S+$", webhook.get_secret_value()):
            raise ValueError("Give an address that starts with https:// or http://.")
        return webhook


def load_config(path: Path) -> Config:
    try:
        document = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except FileNotFoundError:
        raise InputError(
            f"There is no config at {path}. Write one with `fairsoft init SOURCE`, or name "
            "another with --config."
        ) from None
    except OSError as error:
        raise InputError(f"Cannot read the config {path}: {error.strerror}.") from None
    except UnicodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}.") from None
    try:
        return Config.model_validate(document, context={"folder": path.resolve().parent})
    except ValidationError as error:
        raise refusal(f"The config {path}", explain(error, Config)) from None
