"""The experiments of Kjærsgaard et al. (2024), as audits to sweep and values to compare with."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from fairsoft.config import Config
from fairsoft.errors import InputError
from fairsoft.numerics.settings import FairletMethod, Settings

METHODS: tuple[FairletMethod, ...] = "mwd", "euclidean", "tree"
SETTINGS = Settings(
    scale="minmax", reg_covar=1e-6, fairlet_size=2, min_balance=0, n_runs=1, n_init=3
)
PUBLISHED = "published.csv"
PUBLISHED_TYPES = {
    "dataset": pl.String,
    "method": pl.String,
    "clusters": pl.Int64,
    "metric": pl.String,
    "mean": pl.Float64,
}
OUR_NAMES = {"total_cost": "cost", "fairlet_log_likelihood_sum": "fairlet_log_likelihood"}


@dataclass(frozen=True)
class Sample:
    features: tuple[str, ...]
    protected: str


SAMPLES = {
    "census": Sample(("age", "fnlwgt", "education_num", "capital_gain", "hours_per_week"), "sex"),
    "bank": Sample(("age", "balance", "duration"), "marital"),
    "diabetes": Sample(("age", "time_in_hospital"), "gender"),
}


def check_folder(folder: Path) -> None:
    wanted = [*(f"{name}.csv" for name in SAMPLES), PUBLISHED]
    if missing := [name for name in wanted if not (folder / name).is_file()]:
        raise InputError(
            f"{folder} lacks {', '.join(missing)}. docs/paper.md says what the folder must hold."
        )


def paper_config(folder: Path, warehouse: Path) -> Config:
    """An audit for each sample, by its name."""
    audits = {
        name: {
            "file": folder.resolve() / f"{name}.csv",
            "key": "id",
            "features": sample.features,
            "protected": [sample.protected],
            "model": SETTINGS,
        }
        for name, sample in SAMPLES.items()
    }
    return Config.model_validate({"warehouse": str(warehouse.resolve()), "audits": audits})


def read_published(folder: Path, clusters: tuple[int, ...]) -> pl.DataFrame:
    """The published means at these cluster counts, under the sweep's names."""
    path = folder / PUBLISHED
    try:
        rows = pl.read_csv(path, infer_schema=False, glob=False).select(
            pl.col(name).cast(dtype) for name, dtype in PUBLISHED_TYPES.items()
        )
    except pl.exceptions.PolarsError:
        raise InputError(
            f"{path} must have the columns {', '.join(PUBLISHED_TYPES)}, with numbers under "
            "clusters and mean."
        ) from None
    for name in SAMPLES:
        if absent := set(clusters) - set(rows.filter(dataset=name)["clusters"]):
            raise InputError(
                f"{path} has no values for {name} at {min(absent)} clusters. The paper has 2 to 20."
            )
    return rows.filter(pl.col("clusters").is_in(clusters)).select(
        "dataset",
        "method",
        n_clusters="clusters",
        metric=pl.col("metric").replace(OUR_NAMES),
        published="mean",
    )
