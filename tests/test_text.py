import pytest

from fairsoft.text import amount, percent, ratio


@pytest.mark.parametrize(
    ("value", "shown"), [(0.799, "0.79"), (0.79999995, "0.80"), (0.29, "0.29"), (None, "–")]
)
def test_a_ratio_is_never_rounded_up_to_its_threshold(value, shown):
    assert ratio(value) == shown


@pytest.mark.parametrize(
    ("value", "spread", "shown"),
    [
        (42_521.7, 18_000, "42,522"),
        (1e9 + 0.25, 1, "1,000,000,000.25"),
        (0.000123, 0.0005, "0.000123"),
        (-0.001, 16, "0.0"),
        (-7, 0, "−7.00"),
        (0, 0, "0.00"),
    ],
)
def test_an_amount_keeps_the_digits_that_tell_clusters_apart(value, spread, shown):
    assert amount(value, spread) == shown


def test_a_small_share_keeps_two_digits():
    assert [percent(share) for share in (0, 0.0037, 0.199)] == ["0.0%", "0.37%", "19.9%"]
