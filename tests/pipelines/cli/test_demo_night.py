"""One run of `disco demo`, looked at from every side. The tests that change its output come last."""

import ipaddress
import re
import sys
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from disco import DiscoModel
from disco.config import load_config
from disco.simulate.platform import LARGE_DISCOUNT, PRICES, simulate_platform, true_uplift
from disco_pipelines.cli.demo import WEEKS
from disco_pipelines.night.workspace import exclusive
from disco_pipelines.registry.versions import Registry
from tests.pipelines.driving import DISCO, STAGES, Project, isolation, run, stages_in, succeeds

WATCH_SOCKETS = [
    "strace",
    "-f",
    "--seccomp-bpf",
    "-qq",
    "-e",
    "signal=none",
    "-e",
    "trace=bind,listen,connect,sendto",
]
ADDRESS = re.compile(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"')


@pytest.fixture(scope="module")
def folder(tmp_path_factory) -> Path:
    return tmp_path_factory.mktemp("a demo")


@pytest.fixture(scope="module")
def printed(folder) -> str:
    watched = isolation() and succeeds(*WATCH_SOCKETS, "true")
    watch = [*WATCH_SOCKETS, "-s", "0", "-o", folder / "sockets.txt"] if watched else []
    return run(*watch, DISCO, "demo", cwd=folder)


@pytest.fixture(scope="module")
def demo(folder, printed) -> Project:
    return Project(folder / "disco-demo" / "disco.toml", folder / "disco-demo")


def as_of(project: Project) -> date:
    return date.fromisoformat(project.latest["as_of"])


def test_the_terminal_shows_each_stage_and_a_summary_while_engines_write_to_the_log(demo, printed, folder):
    assert stages_in(printed) == 2 * STAGES
    assert "scored 20,000 users" in printed
    assert str(demo.output / demo.latest["report"]) in printed
    assert not re.search("INFO|WARN|Warning", printed)
    assert "Started a local Ray instance" in (demo.output / "logs" / f"{as_of(demo)}.log").read_text()
    assert {path.name for path in folder.iterdir()} <= {"disco-demo", "sockets.txt"}


def test_an_embedded_run_listens_on_loopback_only_and_contacts_no_other_host(folder, printed):
    if not (folder / "sockets.txt").exists():
        pytest.skip("Needs strace, and `unshare` and `ip` for a network namespace.")
    bound, listening, contacted = {}, [], []
    for line in (folder / "sockets.txt").read_text().splitlines():
        if call := re.match(r"(\d+) +(\w+)\((\d+)", line):
            thread, name, descriptor = call.groups()
            addresses = ADDRESS.findall(line)
            if name == "bind":
                bound[thread, descriptor] = addresses
            elif name == "listen":
                listening += bound[thread, descriptor]
            else:
                contacted += addresses

    def beyond_loopback(addresses: list[str]) -> set[str]:
        return {
            text for text in addresses if not ipaddress.ip_address(text.removeprefix("::ffff:")).is_loopback
        }

    assert len(listening) > 10
    assert len(contacted) > 10
    assert beyond_loopback(listening) == set()
    assert beyond_loopback(contacted) == set()


def test_every_user_is_published_once_in_each_table(demo):
    latest = demo.latest
    assert (latest["model_version"], latest["challenger_version"]) == (int(demo.champion.version), 2)
    assert latest["arms"] == {
        "none": "none",
        "free delivery": "free_delivery",
        "large": "large",
        "small": "small",
    }
    assert set(latest["tables"]) == {"scores", "counterfactuals", "assignments"}
    for name in latest["tables"]:
        table = demo.table(name)
        assert table.index.equals(demo.current_users().index)
        assert set(table["model_version"]) == {latest["model_version"]}
        assert set(table["as_of"]) == {as_of(demo)}


def test_the_scores_recover_the_simulated_uplift(demo):
    truth, scores = true_uplift(demo.current_users()), demo.table("scores")
    for coupon, uplift in truth.items():
        error = scores[f"uplift_{demo.latest['arms'][coupon]}"] - uplift
        assert np.sqrt(np.mean(error**2)) < 0.6 * uplift.std()


def test_histories_spend_the_budget_and_the_report_shows_their_gain(demo, tmp_path):
    scores, given = demo.table("scores"), demo.table("assignments")
    chances = simulate_platform(as_of(demo), weeks=WEEKS).chances(as_of(demo))
    own = chances["large"] - chances["none"]
    assert own.corr(scores["personal_uplift_large"]) > own.corr(scores["uplift_large"]) + 0.15
    large = given.query("arm == 'large'")
    assert np.allclose(large["expected_gain"], scores["personal_uplift_large"][large.index])
    assert demo.latest["personal"]
    assert demo.latest["metrics"]["low_improvement_from_history"] > 0
    assert "by their own pasts" in (demo.output / demo.latest["report"]).read_text()

    registry, snapshots = Registry(load_config(demo.config)), pd.read_parquet(demo.output / "users.parquet")
    model = DiscoModel.load(registry.download(registry.champion(), tmp_path))
    log = pd.read_parquet(demo.output / "exposures.parquet")
    log = log.merge(snapshots.assign(assigned_at=snapshots["snapshot_at"] + timedelta(1)))
    users = demo.current_users().assign(user_id=scores.index, assigned_at=as_of(demo))
    assert np.allclose(model.uplift(users, history=log)["large"], scores["personal_uplift_large"], atol=1e-4)


def test_counterfactuals_are_of_the_latest_finished_exposure(demo):
    finished = pd.read_parquet(demo.output / "exposures.parquet").dropna(subset="retained")
    last = finished.sort_values("assigned_at").groupby("user_id").last()
    published = demo.table("counterfactuals")
    assert list(published["observed_arm"]) == list(last["coupon"])
    assert list(published["observed_outcome"]) == list(last["retained"])
    assert published["p_consistency"].between(0, 1).all()
    assert demo.latest["findings"]["layer3"] == "learned"


def test_assignments_keep_to_the_budget_and_to_eligible_users(demo):
    given = demo.table("assignments")
    assert 19_000 < given["expected_cost"].sum() <= 20_000
    assert set(given.loc[~demo.current_users()["opted_in"], "arm"]) == {"none"}


def test_the_bill_of_a_percentage_coupon_holds_in_truth_and_so_does_the_guardrail(demo):
    given, platform = demo.table("assignments"), simulate_platform(as_of(demo), weeks=WEEKS)
    percentage = LARGE_DISCOUNT * demo.current_users()["basket"] * platform.chances(as_of(demo))["large"]
    assert given["arm"].map(PRICES).fillna(percentage).sum() == pytest.approx(
        given["expected_cost"].sum(), rel=0.03
    )
    assert given["expected_guardrail_unsubscribed"].sum() <= 100
    [entry] = demo.latest["ledger"]
    assert entry["spend"] == pytest.approx(entry["expected_spend"], rel=0.04)


def test_a_plan_shows_another_total_and_publishes_nothing(demo):
    before, tags = demo.published_files(), demo.champion.tags
    printed = demo.disco("plan", "--total", "5000")
    assert stages_in(printed) == ["plan"]
    [gains] = [line for line in printed.splitlines() if line.startswith("Gain: more retained")]
    own, other = (float(each.replace(",", "")) for each in re.findall(r"\+([\d,]+), measured", gains))
    assert own == pytest.approx(demo.latest["budget"]["gain"], abs=1)
    assert own / 4 < other < own
    assert (demo.published_files(), demo.champion.tags) == (before, tags)


def test_the_ledger_measures_last_weeks_list(demo, printed):
    [entry] = demo.latest["ledger"]
    assert 0 < entry["low_gain"] < entry["gain"] < entry["high_gain"]
    assert entry["gain"] == pytest.approx(entry["expected_gain"], abs=4 * entry["standard_error"])
    for text in (printed, demo.disco("history"), (demo.output / demo.latest["report"]).read_text()):
        assert f"The list of {entry['as_of']} gained +{entry['gain']:,.0f}" in text


def test_the_registered_model_gives_the_published_scores_in_a_new_process(demo, tmp_path):
    demo.current_users().to_parquet(tmp_path / "users.parquet")
    script = f"""
import mlflow, pandas
mlflow.set_tracking_uri({demo.tracking_uri!r})
model = mlflow.pyfunc.load_model("models:/demo-coupons@champion")
model.predict(pandas.read_parquet("users.parquet")).to_parquet("served.parquet")
import disco
assert "mlartifacts" in disco.__file__, "the model must bring its own code"
"""
    run(sys.executable, "-c", script, cwd=tmp_path)
    served = pd.read_parquet(tmp_path / "served.parquet")
    expected = demo.table("scores").filter(regex="^(outcome|uplift|cost|guardrail)_")
    pd.testing.assert_frame_equal(served, expected, atol=1e-6)


def test_mlflow_holds_the_settings_curves_checks_report_and_decision(demo):
    version, client = demo.client.get_model_version(demo.name, "2"), demo.client
    logged = client.get_run(version.run_id)
    assert (logged.info.status, logged.data.tags["validation"]) == ("FINISHED", "passed")
    assert logged.data.params["exposures.outcome"] == "retained"
    assert logged.data.metrics["auuc_large"] > 0
    assert (logged.data.metrics["auuc_large"] == demo.latest["metrics"]["auuc_large"]) == demo.latest[
        "promoted"
    ]
    assert logged.data.metrics["ledger_gain"] == demo.latest["ledger"][0]["gain"]
    assert len(client.get_metric_history(version.run_id, "validation_loss")) > 5
    assert {"report.html", "validation.json", "ledger.json", "uplift_curves"} <= {
        a.path for a in client.list_artifacts(version.run_id)
    }
    assert version.tags["decision"] == ("promoted" if demo.latest["promoted"] else "rejected")
    assert version.tags["reasons"].splitlines() == demo.latest["reasons"]
    assert not list((demo.output / "mlartifacts").rglob("*.pkl"))


def test_a_rerun_of_a_finished_night_changes_nothing(demo):
    before = demo.published_files()
    assert stages_in(demo.disco("run", as_of=as_of(demo))) == []
    assert demo.published_files() == before
    assert len(demo.client.search_model_versions()) == 2


def test_a_second_command_is_turned_away_while_one_is_working(demo):
    with exclusive(demo.output):
        assert "Another disco command" in demo.disco("run", expect=1)
    assert "succeeded" in demo.disco("status")


def test_a_new_budget_is_allocated_without_a_new_model_and_earlier_results_are_kept(demo):
    before = demo.published_files()
    del before[demo.output / "latest.json"]
    printed = demo.variant("total = 20000", "total = 5000").disco("run", as_of=as_of(demo))
    assert set(stages_in(printed)) == {"evaluate", "allocate", "publish"}
    assert 4_500 < demo.table("assignments")["expected_cost"].sum() <= 5_000
    assert before.items() <= demo.published_files().items()


def test_a_refused_population_exits_3_and_leaves_the_last_result(demo):
    before = demo.published_files()
    users = pd.read_parquet(demo.output / "users.parquet")
    twin = users.tail(1).assign(basket=1.0)
    pd.concat([users, twin]).to_parquet(demo.output / "users.parquet")

    printed = demo.disco("run", as_of=as_of(demo), expect=3)

    assert "users" in printed
    assert twin["user_id"].item() in printed
    assert demo.published_files() == before
    assert "failed" in demo.disco("status")
    assert len(list((demo.output / "work").iterdir())) == 1
