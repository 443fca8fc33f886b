"""One `[audits.NAME]` table."""

import zoneinfo
from collections.abc import Iterable
from datetime import datetime
from typing import Annotated, Literal, Self

from cronsim import CronSim, CronSimError
from pydantic import (
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

from fairsoft.config.fields import Names, Share, Table, Value, distinct, refuse
from fairsoft.config.origin import Origin
from fairsoft.limits import MAX_CLUSTERS, MAX_FEATURES
from fairsoft.settings import Settings
from fairsoft.text import column_key, suggestion


def _text_or_number(value: object) -> object:
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise ValueError("Give text in quotes or a number.")
    return value


def _among(names: Iterable[str], others: Iterable[str]) -> list[str]:
    keys = {column_key(other) for other in others}
    return [name for name in names if column_key(name) in keys]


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
    max_row_change: float = Field(default=0.3, ge=0)
    max_unknown: Share = 0.2
    confidence: float = Field(default=0.95, gt=0, lt=1)


class Recode(Table):
    """How one column's values are changed as they are read."""

    map: dict[str, Annotated[str | float, BeforeValidator(_text_or_number)]] = Field(
        default_factory=dict
    )
    unknown: tuple[Value, ...] = ()
    bands: tuple[float, ...] = ()

    @field_validator("bands")
    @classmethod
    def _rising(cls, bands: tuple[float, ...]) -> tuple[float, ...]:
        if list(bands) != sorted(set(bands)):
            raise ValueError("List the edges between bands in rising order, such as [30, 50].")
        return bands


class Audit(Origin):
    store_records: bool = True
    key: str | None = None
    features: Names = Field(default=(), max_length=MAX_FEATURES)
    categorical: Names = Field(default=(), max_length=MAX_FEATURES)
    protected: Names = Field(min_length=1)
    intersections: tuple[Names, ...] = ()
    min_group_size: int = Field(default=30, ge=1)
    missing_features: Literal["error", "drop", "keep"] = "error"
    schedule: str | None = None
    timezone: str = "UTC"
    model: Settings | None = None
    existing: Existing | None = None
    scorecard: str | None = Field(default=None, min_length=1)
    thresholds: Thresholds = Thresholds()
    recode: dict[str, Recode] = Field(default_factory=dict)

    @property
    def feature_names(self) -> tuple[str, ...]:
        """The numbers, then the categories."""
        return self.features + self.categorical

    @property
    def is_counted(self) -> bool:
        """Whether the audit needs only sums, which the source can make itself."""
        return not self.store_records and self.model is None

    def recoding(self, column: str) -> Recode:
        return next((self.recode[name] for name in _among(self.recode, [column])), Recode())

    @field_validator("key")
    @classmethod
    def _keyed(cls, key: str | None, info: ValidationInfo) -> str | None:
        in_database = info.data.get("table") or info.data.get("query")
        if key is None and in_database and info.data.get("store_records"):
            raise ValueError(
                "A table or a query needs a key: a column that is unique. Or set store_records = "
                "false."
            )
        return key

    @field_validator("features", "categorical", "protected")
    @classmethod
    def _one_role(cls, names: tuple[str, ...], info: ValidationInfo) -> tuple[str, ...]:
        key = [info.data["key"]] if info.data.get("key") else []
        problems = [f"{name!r} is the key. Remove it here." for name in _among(names, key)]
        for earlier in ("features", "categorical"):
            for name in _among(names, info.data.get(earlier, ())):
                harm = ", so clusters would form along it" if info.field_name == "protected" else ""
                problems.append(f"{name!r} is also a feature{harm}. Remove it from {earlier}.")
        refuse(problems)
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
        refuse(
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
        if model and info.data.get("features") == () == info.data.get("categorical"):
            raise ValueError(
                "A model needs features. List the numbers to cluster on in features, and the "
                "categories in categorical."
            )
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
        distinct(tuple(recode))
        if not {"features", "categorical", "protected", "existing"} <= info.data.keys():
            return recode
        features, existing = info.data["features"], info.data["existing"]
        label = [existing.label] if existing and existing.label else []
        audited = [*features, *info.data["categorical"], *info.data["protected"], *label]
        problems = []
        for name, rule in recode.items():
            is_feature = bool(_among([name], features))
            if not _among([name], audited):
                advice = suggestion(name, audited) or "Remove it."
                problems.append(f"{name!r} is not a feature, protected or the label. {advice}")
            if is_feature and rule.bands:
                problems.append(
                    f"{name!r} is a feature, so it cannot be cut into bands. Make it categorical."
                )
            if (is_feature or rule.bands) and any(isinstance(v, str) for v in rule.map.values()):
                problems.append(f"The map of {name!r} must give numbers, without quotes.")
        refuse(problems)
        return recode
