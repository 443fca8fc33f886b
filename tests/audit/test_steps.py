import json
import pickle
from datetime import UTC, date, datetime, timedelta

import pytest

from fairsoft.audit import run as steps
from fairsoft.audit.run import Request, run_audit
from fairsoft.errors import InputError
from fairsoft.location import Location
from fairsoft.settings import Settings
from tests.audit.harness import FITTED, QUICK, Site, night, people


def sent(value):
    return pickle.loads(pickle.dumps(value))


def test_all_that_passes_between_steps_can_be_sent_to_another_process(site):
    site.load(people())
    site.run(1, **FITTED)
    attempt = sent(steps.begin(site.config(**FITTED), Request("people", night(2))))
    records = sent(steps.read(attempt))
    past = sent(steps.recall(attempt, records))
    problem = sent(steps.prepare(attempt, records))
    fits = sent(steps.combine(problem, [sent(steps.fit(problem, i)) for i in range(2)]))
    assessment = sent(steps.assess(attempt, records, fits, past))
    assert sent(steps.publish(attempt, assessment)).verdict == "pass"
    assert site.column("select moved_share from fairsoft.drift") == [0, 0, 0]


def test_today_is_that_of_the_audits_time_zone(site, monkeypatch):
    class Evening(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime(2024, 3, 1, 20, tzinfo=UTC)

    monkeypatch.setattr(steps, "datetime", Evening)
    config = site.config(timezone="Pacific/Auckland")
    assert steps.begin(config, Request("people")).as_of == date(2024, 3, 2)


def test_a_request_can_replace_the_model_settings(site):
    site.load(people())
    model = Settings(**QUICK | {"n_clusters": 2})
    run_audit(site.config(**FITTED), Request("people", night(1), True, model, "flow-7"))
    run = site.query("select * from fairsoft.runs").row(0, named=True)
    assert (run["is_trial"], run["flow_run_id"]) == (True, "flow-7")
    assert json.loads(run["config"])["model"]["n_clusters"] == 2
    assert site.column("select n_clusters from fairsoft.models where model = 'fair'") == [2]


def test_model_settings_need_features(site):
    site.load(people())
    outcome = run_audit(site.config(), Request("people", night(1), model=Settings()))
    assert "needs features" in outcome.error


def test_no_connection_is_held_during_the_fit(site, monkeypatch):
    fit = steps.fit

    def fit_while_another_writes(problem, index):
        with site.held(read_only=False):
            return fit(problem, index)

    monkeypatch.setattr(steps, "fit", fit_while_another_writes)
    site.load(people())
    assert site.attempt(**FITTED).status == "completed"


@pytest.mark.parametrize(
    "secret", ["postgresql://me:hunter2@host/name", "host=there password=hunter2 user=me"]
)
def test_an_unexpected_error_is_stored_without_passwords(site, monkeypatch, secret):
    def break_down(*_):
        raise KeyError(secret)

    monkeypatch.setattr(steps, "assess", break_down)
    site.load(people())
    outcome = site.attempt(table=None, query=f"select * from people /* {secret} */")
    error, config = site.query("select error, config from fairsoft.runs").row(0)
    assert error == outcome.error == f"KeyError: '{secret.replace('hunter2', '***')}'"
    assert "hunter2" not in json.loads(config)["query"]


def test_an_interrupted_run_is_recorded_and_stops(site, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(steps, "assess", interrupt)
    site.load(people())
    with pytest.raises(KeyboardInterrupt):
        site.attempt()
    assert site.column("select error from fairsoft.runs") == ["KeyboardInterrupt"]


def test_a_mistyped_warehouse_is_not_created(tmp_path):
    site = Site(Location(str(tmp_path / "warehouse.duckdb")))
    assert "does not exist" in site.attempt().error
    assert not list(tmp_path.iterdir())


def test_a_doubtful_date_is_warned_of_or_refused(site, caplog):
    site.load(people())
    dated = site.config(table=None, query="select * from people where $as_of is not null")
    soon = date.today() + timedelta(days=30)
    for config, day in (dated, night(1)), (site.config(), night(1)), (dated, soon):
        steps.read(steps.begin(config, Request("people", day)))
    undated, ahead = (record.message for record in caplog.records if record.levelname == "WARNING")
    assert "today's rows will stand for 2024-03-01" in undated
    assert "dated ahead" in ahead
    with pytest.raises(InputError, match="over a year ahead"):
        steps.begin(dated, Request("people", date(2620, 1, 1)))
