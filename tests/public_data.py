"""The UCI data sets, as tables or as (features, groups), for tests and benchmarks."""

import numpy as np
import polars as pl

ADULT_COLUMNS = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week"),
    *("native_country", "income"),
]


def adult(folder):
    """Becker and Kohavi (1996). Groups are a table of sex and race."""
    table = pl.read_csv(folder / "adult.data", has_header=False, infer_schema=False).drop_nulls()
    table = table.select(pl.all().str.strip_chars())
    features = table[:, [0, 2, 4, 10, 12]].cast(pl.Float64).to_numpy()
    return features, pl.DataFrame({"sex": table[:, 9], "race": table[:, 8]})


def bank(folder):
    """Moro, Cortez and Rita (2014)."""
    table = pl.read_csv(folder / "bank-full.csv", separator=";")
    features = table.select("age", "balance", "duration").cast(pl.Float64).to_numpy()
    return features, table.select("marital")


def adult_table(path):
    """adult.data or adult.test."""
    lines = [line.replace(", ", ",") for line in path.read_text().splitlines() if "," in line]
    return pl.read_csv("\n".join([",".join(ADULT_COLUMNS), *lines]).encode())


def bank_table(folder):
    return pl.read_csv(folder / "bank-full.csv", separator=";")


def diabetes_table(folder):
    """Strack et al. (2014), less the records of unknown gender or race."""
    table = pl.read_csv(folder / "diabetic_data.csv", infer_schema_length=None)
    return table.filter(pl.col("gender") != "Unknown/Invalid", pl.col("race") != "?")


def resampled_adult(folder, n_records, seed=0):
    """Adult's z-scores drawn with replacement, with normal noise of deviation 0.05."""
    features, groups = adult(folder)
    rng = np.random.default_rng(seed)
    rows = rng.integers(len(features), size=n_records)
    scores = (features - features.mean(axis=0)) / features.std(axis=0)
    return scores[rows] + rng.normal(0, 0.05, (n_records, features.shape[1])), groups[rows]
