"""The public files as they lie. Expected values come from the csv module."""

import csv
from collections import Counter

import pytest

ADULT = [
    *("age", "workclass", "fnlwgt", "education", "education_num", "marital_status", "occupation"),
    *("relationship", "race", "sex", "capital_gain", "capital_loss", "hours_per_week"),
    *("native_country", "income"),
]


def rows_of(path, skip=0, **dialect):
    return list(csv.DictReader(path.read_text().splitlines()[skip:], **dialect))


def counts(attribute):
    return dict(zip(attribute.groups, attribute.counts.tolist(), strict=True))


@pytest.mark.parametrize(
    ("file", "skip", "size"), [("adult.data", 0, 32_561), ("adult.test", 1, 16_281)]
)
def test_adult(read, real_data, file, skip, size):
    features = ["age", "fnlwgt", "education_num", "capital_gain", "hours_per_week"]
    records = read(
        file=real_data / file,
        read={"columns": ADULT, "skip": skip},
        key=None,
        features=features,
        protected=["sex", "race"],
    )
    rows = rows_of(real_data / file, skip, fieldnames=ADULT, skipinitialspace=True)
    assert len(records.keys) == size
    assert records.features.tolist() == [[float(row[name]) for name in features] for row in rows]
    for attribute in records.attributes:
        assert counts(attribute) == Counter(row[attribute.name] for row in rows)


def test_bank(read, real_data):
    features = ["age", "balance", "duration"]
    file = real_data / "bank-full.csv"
    records = read(file=file, key=None, features=features, protected=["marital"])
    rows = rows_of(file, delimiter=";")
    assert len(records.keys) == 45_211
    assert records.features.tolist() == [[float(row[name]) for name in features] for row in rows]
    assert counts(records.attributes[0]) == Counter(row["marital"] for row in rows)


def test_diabetes(read, real_data):
    midpoints = {f"[{low}-{low + 10})": low + 5 for low in range(0, 100, 10)}
    records = read(
        file=real_data / "diabetic_data.csv",
        key="encounter_id",
        features=["age", "time_in_hospital"],
        protected=["gender", "race"],
        recode={
            "age": {"map": midpoints},
            "gender": {"unknown": ["Unknown/Invalid"]},
            "race": {"unknown": ["?"]},
        },
    )
    rows = rows_of(real_data / "diabetic_data.csv")
    assert len(records.keys) == 101_766
    assert dict(zip(records.keys.to_list(), records.features.tolist(), strict=True)) == {
        row["encounter_id"]: [midpoints[row["age"]], float(row["time_in_hospital"])] for row in rows
    }
    gender, race = records.attributes
    assert gender.n_unknown == 3
    assert counts(race) | {"?": race.n_unknown} == Counter(row["race"] for row in rows)
