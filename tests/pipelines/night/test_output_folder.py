"""An output folder belongs to one config, and survives being moved, tidied and filled."""

import json
import shutil
import sys
from datetime import date, timedelta

import pytest
from rich.console import Console

from disco.config import load_config
from disco.errors import ConfigError
from disco_pipelines.cli.demo import write_demo
from disco_pipelines.cli.display import Display
from disco_pipelines.cli.night_commands import open_night
from disco_pipelines.night import publishing
from disco_pipelines.night.context import Night, today
from disco_pipelines.night.ownership import check_owner
from disco_pipelines.night.scoring_model import stored_safety
from disco_pipelines.night.workspace import write_record
from disco_pipelines.registry.tracking import Run
from disco_pipelines.registry.versions import Registry, outcome_settings
from disco_pipelines.stages.table import fingerprinted_sections
from disco_pipelines.upgrades import HARM_WARNING_OF_0_2, outcome_settings_of_0_2
from tests.pipelines.driving import DISCO, FIRST_NIGHT, Project, restored_from_backup, run, succeeds

LOAD_CHAMPION = """
import mlflow, pandas
mlflow.set_tracking_uri("sqlite:///mlflow.db")
model = mlflow.pyfunc.load_model("models:/demo-coupons@champion")
print(model.predict(pandas.read_parquet("users.parquet").head()).columns)
"""
EVENTS = '[exposures.events]\npath = "orders"\ntime = "at"\n'


@pytest.fixture
def project(tmp_path, monkeypatch) -> Project:
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"):  # connecting sets them
        monkeypatch.setenv(name, "")
    return restored_from_backup("0.2.0", tmp_path / "50% of_it")


def contents(folder):
    return {file: file.stat().st_mtime_ns for file in folder.rglob("*")}


def night_of(project: Project, as_of: date) -> Night:
    return Night(load_config(project.config), as_of, Display(Console()), fingerprinted_sections)


def publish_copy(project: Project, as_of: date, **changes) -> publishing.Manifest:
    manifest = publishing.latest(project.output).model_copy(update={"as_of": as_of, **changes})
    (folder := project.output / "nights" / f"{as_of}-0").mkdir()
    write_record(folder / publishing.MANIFEST, manifest)
    return manifest


def test_another_config_and_a_future_date_are_refused_before_anything_is_touched(project):
    other = project.variant("demo-coupons", "win-back")
    before = contents(project.output)
    for command in ("run", "rollback"):
        assert "is the output of 'demo-coupons'" in other.disco(command, expect=2)
    assert "in the future" in project.disco("run", as_of=today() + timedelta(days=2), expect=2)
    assert contents(project.output) == before


@pytest.mark.parametrize("deleted", ["mlflow.db", "nights/*/report.html", "latest.json"])
def test_what_is_left_of_a_folder_without_a_name_tells_whose_it_is(project, deleted):
    next(project.output.glob(deleted)).unlink()
    check_owner(load_config(project.config))
    with pytest.raises(ConfigError, match="demo-coupons"):
        check_owner(load_config(project.variant("demo-coupons", "win-back").config))


def test_the_first_command_claims_a_new_folder(tmp_path):
    config = load_config(write_demo(tmp_path, FIRST_NIGHT, users=10))
    with open_night(config, today(), "prepare", same_input=False):
        pass
    with pytest.raises(ConfigError, match="demo-coupons"):
        check_owner(config.model_copy(update={"name": "win-back"}))


def test_a_copy_uses_its_own_files_and_leaves_the_original_alone(project, tmp_path):
    Registry(load_config(project.config))
    copy, before = project.copy_to(tmp_path / "copy"), contents(project.output)
    config = load_config(copy.config)
    Run(config, FIRST_NIGHT, copy.champion.tags["fingerprint"]).log_text("old run.txt", "")
    Run(config, FIRST_NIGHT, "new").log_text("new run.txt", "")
    assert len(list(copy.output.rglob("* run.txt"))) == 2
    assert contents(project.output) == before
    shutil.rmtree(project.output)
    assert Registry(config).profile(Registry(config).champion()).outcome.name == "retained"


def test_the_champion_loads_after_a_move_and_the_collection_of_its_experiment(project):
    config = load_config(project.config)
    registry = Registry(config)
    project.client.delete_experiment("1")
    store = ["--backend-store-uri", project.tracking_uri, "--tracking-uri", project.tracking_uri]
    assert "permanently deleted" in run(sys.executable, "-m", "mlflow", "gc", *store, cwd=project.output)

    assert registry.profile(registry.champion()).outcome.name == "retained"
    assert not registry.other_outcome(registry.champion())
    Run(config, FIRST_NIGHT, "next").log_text("note.txt", "")
    assert project.client.get_experiment_by_name(project.name).experiment_id == "2"
    assert "uplift_large" in run(sys.executable, "-c", LOAD_CHAMPION, cwd=project.output)


@pytest.mark.parametrize(
    ("old", "new", "differs"),
    [
        ("exposures.parquet", "moved.parquet", {}),
        ("outcome_window_days = 7", "outcome_window_days = 30", {"outcome_window_days": 7}),
        ("[users]", EVENTS + "[users]", {"events": None}),
    ],
)
def test_the_outcome_of_a_version_without_the_tag_is_told_from_its_params(project, old, new, differs):
    registry = Registry(load_config(project.variant(old, new).config))
    assert registry.other_outcome(registry.champion()) == differs
    assert json.loads(project.champion.tags["outcome"])["outcome_window_days"] == 7


@pytest.mark.parametrize(
    ("change", "same"),
    [
        ('decimal = ","\nuser_id = "customer"', True),
        ('measure = "count"', False),
        ('measure = "sum"\nvalue = "amount"', False),
        ('filter.status.drop = ["cancelled"]', False),
    ],
)
def test_how_events_make_the_outcome_is_part_of_it_and_how_they_are_read_is_not(project, change, same):
    before, after = (
        outcome_settings(
            load_config(project.variant("[users]", f"{EVENTS}{lines}\n[users]").config).exposures
        )
        for lines in ("", change)
    )
    logged = {"exposures.outcome_window_days": "7.0", "exposures.events.measure": "any"}
    assert before == outcome_settings_of_0_2(logged)
    assert (before == after) == same
    assert json.loads(json.dumps(after)) == after


def test_a_warning_of_harm_from_a_release_without_verdicts_is_a_hold(project):
    night = night_of(project, FIRST_NIGHT + timedelta(days=2))
    assert stored_safety(night, night.champion()).hold is None
    publish_copy(project, FIRST_NIGHT - timedelta(days=1), warnings=(HARM_WARNING_OF_0_2,))
    assert stored_safety(night, night.champion()).hold.cause == "harm"


def test_a_latest_json_in_the_future_makes_no_night_a_backfill(project):
    publish_copy(project, FIRST_NIGHT + timedelta(days=5))
    publishing.point_latest_at(project.output, publish_copy(project, today() + timedelta(days=365)))
    assert [night_of(project, FIRST_NIGHT + timedelta(days)).is_backfill for days in (4, 5)] == [True, False]


def test_the_last_population_is_that_of_the_last_earlier_night(project):
    def before(days):
        return publishing.last_population(project.output, FIRST_NIGHT + timedelta(days))

    publishing.point_latest_at(project.output, publish_copy(project, date(2026, 3, 6), rows={"scores": 7}))
    assert [before(days) for days in (0, 1, 5, 6)] == [None, 1_500, 1_500, 7]
    shutil.rmtree(project.output / "nights")
    assert [before(days) for days in (5, 6)] == [None, 7]


@pytest.mark.slow
def test_a_disk_that_fills_during_prepare_is_named_by_the_command_and_by_status(tmp_path):
    (output := tmp_path / "out").mkdir()
    own_mounts = ["unshare", "--mount", "--map-root-user"]
    if not succeeds(*own_mounts, "mount", "-t", "tmpfs", "tmpfs", str(output)):
        pytest.skip("Needs `unshare` and `mount`, for a small disk.")
    config = write_demo(tmp_path, FIRST_NIGHT)
    config.write_text(config.read_text().replace('output = "."', 'output = "out"'))
    # First no room for the registry, then room for it alone, and then none even for status.json.
    script = """attempt() { "$0" run disco.toml --as-of $1; echo "exit $?@"; "$0" status disco.toml; echo @; }
        mount -t tmpfs -o size=256k tmpfs out; attempt 2026-03-01
        mount --options-mode ignore -o remount,size=1600k out; attempt 2026-03-02
        cat /dev/zero > out/filler; attempt 2026-03-03"""

    printed = run(*own_mounts, "sh", "-c", script, DISCO, cwd=tmp_path).split("@")

    assert "FAIL prepare" in printed[2]
    for day, (terminal, status) in enumerate(zip(printed[:6:2], printed[1::2], strict=True), start=1):
        assert "Error: The disk is full" in terminal
        assert "exit 1" in terminal
        assert f"2026-03-0{day} failed. The disk is full" in status
