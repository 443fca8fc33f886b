"""`fairsoft reproduce`: a slice of the paper's experiments, and its checks on generated samples."""

import re

import numpy as np
import polars as pl
import pytest

from fairsoft.paper.protocol import SAMPLES, over_clusters
from tests.cli.harness import fairsoft


@pytest.fixture
def folder(tmp_path):
    """Generated samples, with a published cost that nothing could reach."""
    rng = np.random.default_rng(0)
    for name, sample in SAMPLES.items():
        columns = {feature: rng.normal(size=80) for feature in sample.features}
        table = pl.DataFrame({"id": range(80), **columns, sample.protected: ["a", "b"] * 40})
        table.write_csv(tmp_path / f"{name}.csv")
    rows = "".join(f"{name},mwd,2,total_cost,1,0\n" for name in SAMPLES)
    (tmp_path / "published.csv").write_text(f"dataset,method,clusters,metric,mean,std\n{rows}")
    return tmp_path


def test_a_slice_matches_the_paper(real_data, tmp_path):
    result = fairsoft("reproduce", real_data / "paper", "--clusters", "2,20", "-o", "out")
    assert result.exit_code == 0, result.output
    rows = pl.read_csv(tmp_path / "out" / "comparison.csv")

    def ours(**where):
        return rows.filter(**where)["mean"].item()

    census = {"dataset": "census", "method": "blind", "n_clusters": 2}
    assert ours(**census, metric="soft_balance") == pytest.approx(0.542, abs=5e-4)
    assert ours(**census, metric="cost") == pytest.approx(916.4, abs=0.05)
    for name in SAMPLES:
        at_20 = {"dataset": name, "n_clusters": 20}
        assert ours(**at_20, method="blind", metric="soft_balance") < 0.2
        costs = [ours(**at_20, method=m, metric="cost") for m in ("mwd", "euclidean", "tree")]
        assert costs[0] < min(costs[1:])
    # Appendix A gives 0.62 for Diabetes.
    least, bound = re.search(
        r"^diabetes .* (\S+) +(\S+)\n\n.*\nThe fig", result.stdout, re.M
    ).groups()
    assert float(least) >= float(bound) == pytest.approx(0.62, abs=0.005)


def test_a_miss_is_named_and_the_figures_are_still_drawn(folder):
    result = fairsoft("reproduce", folder, "--clusters", 2, "--seeds", 1)
    assert result.exit_code == 1, result.stderr
    assert "census mwd total cost, bank mwd total cost, diabetes mwd total cost." in result.stdout
    for number in "1", "2", "3", "4", "b1":
        image = folder / "fairsoft-paper" / f"figure-{number}.png"
        assert image.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("method", "metric", "ours", "published", "within"),
    [
        ("mwd", "soft_balance", 0.84, 0.8, True),
        ("mwd", "soft_balance", 0.86, 0.8, False),
        ("blind", "soft_balance", 0.24, 0.3, False),
        ("blind", "entropy_ratio", 0.91, 0.9, True),
        ("blind", "entropy_ratio", 0.88, 0.9, False),
        ("mwd", "cost", 500, 1000, True),
        ("mwd", "cost", 1099, 1000, True),
        ("mwd", "cost", 1101, 1000, False),
        ("tree", "cost", 2000, 1000, None),
    ],
)
def test_tolerances(method, metric, ours, published, within):
    row = {"dataset": "d", "method": method, "metric": metric, "mean": ours, "published": published}
    assert over_clusters(pl.DataFrame([row]))["within"].item() is within


@pytest.mark.parametrize(
    ("file", "text", "clusters", "message"),
    [
        ("bank.csv", None, 2, "lacks bank.csv"),
        ("published.csv", "a,b\n1,2\n", 2, "must have the columns dataset, method"),
        ("published.csv", "", 2, "must have the columns dataset, method"),
        ("census.csv", "id,age\n1,2\n", 2, "fnlwgt"),
        ("unrelated.txt", "", 21, "no values for census at 21 clusters"),
    ],
)
def test_an_unsuitable_folder_is_refused(folder, file, text, clusters, message):
    if text is None:
        (folder / file).unlink()
    else:
        (folder / file).write_text(text)
    result = fairsoft("reproduce", folder, "--clusters", clusters)
    assert result.exit_code == 2
    assert message in result.stderr
