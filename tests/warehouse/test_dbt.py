import json
import os
import re
import subprocess

import pytest

from fairsoft.warehouse.schema import SQL
from tests.audit.harness import two_segments

PROJECT = {
    "dbt_project.yml": "{name: bank, config-version: 2, profile: bank}",
    "packages.yml": f"packages: [local: '{SQL / 'dbt'}']",
    "profiles.yml": "bank: {target: a, outputs: {a: {type: duckdb, path: warehouse.duckdb}}}",
    # This names every source, so that one which the warehouse lacks is an error.
    "models/sizes.sql": """
        select count(*) as n from {{ source('fairsoft', 'latest_runs') }}
        {% for each in (graph.sources.values() if execute else []) %}
        union all select count(*) from {{ each.relation_name }}
        {% endfor %}
    """,
}


def test_every_view_is_a_source():
    definitions = "".join(path.read_text() for path in (SQL / "views").iterdir())
    views = set(re.findall(r"replace view fairsoft\.(\w+)", definitions))
    listed = re.findall(r"- name: (\w+)", (SQL / "dbt" / "models" / "sources.yml").read_text())
    assert "latest_runs" in views
    assert views - set(listed) == set()


@pytest.mark.slow
def test_dbt_builds_on_the_views_and_fails_on_a_failed_verdict(apart, duck, tmp_path):
    programs = apart("dbt-core==1.11.*", "dbt-duckdb==1.12.*")
    (tmp_path / "models").mkdir()
    for name, text in PROJECT.items():
        (tmp_path / name).write_text(text)

    def dbt(*words):
        environment = os.environ | {"DBT_SEND_ANONYMOUS_USAGE_STATS": "false"}
        return subprocess.run([programs / "dbt", *words], cwd=tmp_path, env=environment).returncode

    def statuses():
        results = json.loads((tmp_path / "target" / "run_results.json").read_text())["results"]
        return {each["unique_id"]: each["status"] for each in results}

    assert (duck.run(1).verdict, dbt("deps"), dbt("build")) == ("pass", 0, 0)
    assert statuses()["test.fairsoft.fairsoft_audits_pass"] == "pass"
    assert 600 in duck.column("select n from sizes")
    assert dbt("source", "freshness") == 0

    duck.load(two_segments(women_in_a=100, size=300))
    assert (duck.run(2).verdict, dbt("test")) == ("fail", 1)
    assert statuses()["test.fairsoft.fairsoft_audits_pass"] == "fail"
