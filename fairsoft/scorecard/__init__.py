"""Segments by points that a database can add up, fair without reading anyone's group."""

# How far a repair may grow or shrink a segment, as a part of its size.
MAX_SIZE_CHANGE = 0.25
# How far above the thresholds a scorecard aims, in standard errors of its test.
MARGIN = 1.5
