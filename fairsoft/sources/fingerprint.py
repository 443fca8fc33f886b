"""A hash of the audited values, of plain bytes so that no library's version can change it."""

import hashlib
import json
from collections.abc import Sequence

import numpy as np
import polars as pl

from fairsoft.numerics.blocks import Floats, Ints
from fairsoft.numerics.groups import Attribute
from fairsoft.sources.records import Segmentation

CHUNK = 1 << 18


def fingerprint(
    keys: pl.Series,
    features: Floats,
    attributes: Sequence[Attribute],
    existing: Segmentation | None,
) -> str:
    names = [attribute.groups for attribute in attributes] + [existing.names if existing else ()]
    digest = hashlib.sha256(json.dumps([features.shape, names]).encode())
    arrays: list[tuple[Floats | Ints, str]] = [(features, "<f8")]
    arrays += [(attribute.codes, "<i4") for attribute in attributes]
    arrays += [(existing.responsibilities, "<f4")] if existing else []

    starts = range(0, len(keys), CHUNK)
    for start in starts:
        digest.update(keys.slice(start, CHUNK).str.join("\0").item().encode() + b"\0")
    for array, layout in arrays:
        for start in starts:
            # Adding zero turns -0.0 into 0.0, which some sources do themselves.
            digest.update(np.asarray(array[start : start + CHUNK] + 0, dtype=layout).tobytes())
    return digest.hexdigest()
