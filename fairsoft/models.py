"""The ways of placing records that a run can judge, in the order in which they are shown."""

from typing import NamedTuple


class Look(NamedTuple):
    title: str
    unit: str  # what one of its clusters is called
    purpose: str  # why it is shown, when the verdict is about another model
    colour: str
    marker: str  # Matplotlib's


MODELS = {
    "existing": Look("Existing segmentation", "segment", "the one in use", "#1d2630", "o"),
    "scorecard": Look("Scorecard", "segment", "proposed, and reads no groups", "#7b4fa3", "^"),
    "blind": Look("Blind clustering", "cluster", "fitted without regard to groups", "#8a95a1", "s"),
    "fair": Look("Fair clustering", "cluster", "fitted to keep groups balanced", "#1f7a6d", "D"),
}
