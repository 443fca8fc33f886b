import re
import shlex
from pathlib import Path

from typer.testing import CliRunner

from fairsoft.cli import app
from fairsoft.location import Location
from tests.audit.harness import Site


def test_the_demo_tells_its_story_beside_the_users_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    own = Path("fairsoft-demo/fairsoft.toml")
    own.parent.mkdir()
    own.write_text("# mine")

    result = CliRunner().invoke(app, ["demo"])

    assert result.exit_code == 0, result.output
    assert (list(own.parent.iterdir()), own.read_text()) == ([own], "# mine")
    assert 'Group "female" (sex)' in result.stdout
    assert "cd fairsoft-demo-2" in result.stdout
    monkeypatch.chdir("fairsoft-demo-2")
    site = Site(Location("warehouse.duckdb"))
    alerts = "select bool_or(is_alert) from fairsoft.trend group by as_of order by as_of"
    assert site.column(alerts) == [False, False, False, False, True]
    verdicts = "select model, verdict from fairsoft.trend where attribute = 'sex'"
    assert set(site.query(verdicts).rows()) == {
        ("existing", "fail"),
        ("blind", "fail"),
        ("fair", "pass"),
    }

    suggested = re.findall(r'fairsoft (sql "[^"]+")', result.stdout)
    assert [CliRunner().invoke(app, shlex.split(each)).exit_code for each in suggested] == [0, 0]
