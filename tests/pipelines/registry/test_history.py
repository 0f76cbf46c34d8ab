"""Champion and challenger over several nights, in a real registry whose versions hold no weights."""

import os
from datetime import date, timedelta
from types import SimpleNamespace

import pandas as pd
import pytest
from rich.console import Console

from disco.config import load_config
from disco.data import columns
from disco.evaluation.holds import Hold, Safety
from disco.evaluation.records import Assessment, Decision
from disco_pipelines.cli.demo import write_demo
from disco_pipelines.cli.display import Display
from disco_pipelines.night.context import Night, today
from disco_pipelines.night.scoring_model import scoring_model, stored_safety, update_safety
from disco_pipelines.stages.promote import champion_age
from disco_pipelines.stages.table import fingerprinted_sections


@pytest.fixture(scope="module")
def config_file(tmp_path_factory):
    return write_demo(tmp_path_factory.mktemp("history"), date(2026, 3, 1), users=10)


@pytest.fixture
def night_of(config_file, request, monkeypatch):
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):  # connecting sets them
        monkeypatch.setenv(name, "")

    def night_of(day: int, seed: int = 0) -> Night:
        config = load_config(config_file)
        changes = {"name": request.node.name, "model": config.model.model_copy(update={"seed": seed})}
        return Night(
            config.model_copy(update=changes), date(2026, 3, day), Display(Console()), fingerprinted_sections
        )

    return night_of


def registered(night: Night):
    model = SimpleNamespace(model_uri=f"runs:/{night.run.id}/model", model_id=None)
    return night.registry.register(night.run, model, night.fingerprint("train"), night.as_of, "user_id")


def promoted(night: Night) -> None:
    challenger, champion = registered(night), night.champion()
    night.registry.set_champion(challenger)
    night.registry.record(challenger, Decision(promote=True, reasons=("Better.",)), champion, forced=False)


def test_each_rollback_goes_one_champion_further_back_past_challengers_that_lost(night_of):
    promoted(night_of(1))
    promoted(night_of(2))
    registered(night_of(3))
    promoted(night_of(4))
    registry = night_of(4).registry
    assert [[version.number for version in registry.roll_back(date(2026, 3, 4))] for _ in range(2)] == [
        [4, 2],
        [2, 1],
    ]
    assert not night_of(4).challenger().decision.promote


@pytest.mark.parametrize(("cause", "still_held"), [("harm", True), ("failed checks", False)])
def test_a_rollback_does_not_escape_a_hold_for_harm(night_of, cause, still_held):
    promoted(night_of(1))
    promoted(night_of(2))
    registry, hold = night_of(3).registry, Hold(since=date(2026, 3, 3), cause=cause, reason="Measured.")
    registry.store_safety(registry.champion(), Safety(as_of=hold.since, hold=hold))
    _, restored = registry.roll_back(date(2026, 3, 4))
    assert (restored.number, bool(restored.safety.hold)) == (1, still_held)


@pytest.mark.parametrize("rolled_back_on", [date(2026, 3, 21), today()])
def test_a_rollback_starts_the_champions_age_again(night_of, rolled_back_on):
    promoted(night_of(1))
    assert champion_age(night_of(20), night_of(20).champion()) == 19
    promoted(night_of(20))
    night_of(20).registry.roll_back(rolled_back_on)
    assert [champion_age(night_of(day), night_of(day).champion()) for day in (21, 30)] == [0, 9]


def test_a_champion_from_the_future_makes_no_night_a_backfill_and_counts_as_old(night_of):
    ahead = night_of(1)
    ahead.as_of = today() + timedelta(days=365)
    promoted(ahead)
    assert not night_of(2).is_backfill
    assert champion_age(night_of(2), night_of(2).champion()) > 365


def test_a_backfill_obeys_a_later_hold_and_cannot_change_a_later_verdict(night_of):
    promoted(night_of(1))
    night = night_of(5)
    night.results["prepare"] = SimpleNamespace(lists=())
    (night.prepared / "population").mkdir(parents=True)
    pd.DataFrame({columns.ELIGIBLE: [True]}).to_parquet(night.prepared / "population" / "0.parquet")
    hold = Hold(since=date(2026, 3, 9), cause="harm", reason="It did harm.")
    for later in (Safety(as_of=hold.since), Safety(as_of=hold.since, hold=hold)):
        night.registry.store_safety(night.champion(), later)
        before = stored_safety(night, night.champion())
        tonight = update_safety(night, night.champion(), before, Assessment(rows=9, faults=("Off.",)))
        assert tonight.hold.cause == ("harm" if later.hold else "failed checks")
        assert night.champion().safety == later


def test_a_backfill_is_scored_by_the_champion_of_its_time(night_of):
    for day in (2, 5, 8):
        promoted(night_of(day))
    found = {day: scoring_model(night_of(day)) for day in (1, 3, 7, 9)}
    assert {day: model and model.number for day, model in found.items()} == {1: None, 3: 1, 7: 2, 9: 3}


def test_a_challenger_promoted_just_before_a_crash_is_not_compared_with_itself(night_of):
    promoted(night_of(1))
    night = night_of(2)
    night.registry.set_champion(registered(night))
    assert night.champion_to_beat(night.challenger()).number == 1


def test_going_back_to_an_earlier_config_needs_a_new_challenger(night_of):
    promoted(night_of(1))
    assert night_of(1).challenger().number == 1
    promoted(night_of(1, seed=1))
    assert night_of(1).challenger() is None


def test_a_file_rewritten_with_the_same_size_and_time_changes_the_fingerprint(night_of, config_file):
    before, users = night_of(1).data_fingerprint, config_file.with_name("users.parquet")
    assert night_of(1, seed=1).data_fingerprint == before
    stat = users.stat()
    users.write_bytes(users.read_bytes()[::-1])
    os.utime(users, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert night_of(1).data_fingerprint != before
