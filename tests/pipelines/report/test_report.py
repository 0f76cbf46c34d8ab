import html
import shutil
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest

from disco.allocation.totals import Measured
from disco.data import columns
from disco.data.drift import Drift
from disco.data.gate_result import Check, GateResult
from disco.data.preparation import LeftOut
from disco.evaluation.figures import uplift_figures
from disco.evaluation.holds import Hold
from disco.evaluation.promotion import decide
from disco.metrics import Estimate
from disco.model.findings import Findings
from disco_pipelines.report.money_wording import doubts
from disco_pipelines.report.page import Report
from disco_pipelines.report.wording import wrong_direction
from tests.disco.evaluation.test_ledger import entry
from tests.disco.evaluation.world import (
    PROFILE,
    TONIGHT,
    Formula,
    allocated,
    assigned,
    blurred,
    by_rules,
    config_with,
    evaluated,
    experiment,
    people,
    scores_of,
    truth,
)

MARKUP = '<img src=x onerror="document.title=1">$\\frac$ {{ 7*7 }} 优惠'
BUDGET = {"total": 3_000, "cost": {"small": 2, "large": 5}}
LEARNED = Findings(effect_varies=True, layer3="learned", trait_share=0.4, outcome_kind="binary")
ASSUMED = Findings(effect_varies=False, layer3="assumed", trait_share=0.5, outcome_kind="binary")


def page_for(evaluation, config=None, **changes) -> str:
    config = config or config_with()
    decision = (
        decide(evaluation, 1 if evaluation.champion else None, config.promotion) if evaluation else None
    )
    scores = scores_of(truth(people(np.random.default_rng(0), 5_000)))
    night = {
        "config": config,
        "as_of": TONIGHT,
        "model_version": 3,
        "promoted": bool(decision and decision.promote),
        "profile": PROFILE,
        "findings": LEARNED,
        "assessment": evaluation and (evaluation.challenger if decision.promote else evaluation.champion),
        "hold": None,
        "decision": decision,
        "allocation": allocated(scores, config)[1] if config.budget and "allocation" not in changes else None,
        "gate": GateResult(checks=()),
        "left_out": (),
    }
    return Report(**night | changes).render()


def words(page: str) -> str:
    return " ".join(html.unescape(page).split())


def world(offers):
    """An experiment with these uplifts, and the model that knows them."""

    def rates(rows):
        need = np.asarray(rows["need"], float)
        return 0.4 + np.stack([0 * need, *(0 * need + uplift for uplift in offers(need))], axis=1)

    return evaluated(experiment(1, users=30_000, rates=rates), Formula(rates))


@pytest.mark.parametrize(
    ("offers", "headline"),
    [
        (lambda need: (0.4 * need - 0.1, 0.3 - 0.4 * need), "Target by the scores"),
        (lambda need: (0.05, 0.1), "Give everyone “large”: targeting is not measurably better."),
        (
            lambda need: (0.01, 0.3 * need),
            "Give everyone “large”, or target by the scores if you must ration.",
        ),
        (lambda need: (-0.02, -0.05), "No offer has a measurable benefit yet."),
    ],
)
def test_without_a_budget_the_headline_says_whether_targeting_beats_one_offer_for_all(offers, headline):
    assert f"<h1>{headline}" in words(page_for(world(offers)))


@pytest.mark.parametrize(
    ("budget", "headline"),
    [(BUDGET, "Tonight's offers are withheld."), ({}, "Do not act on tonight's scores.")],
)
def test_a_hold_is_the_headline_even_on_a_night_with_no_measurement(budget, headline):
    hold = Hold(since=TONIGHT, cause="harm", reason="Its list did harm.")
    page = words(page_for(None, config_with(**budget), hold=hold))
    assert f"<h1>{headline}" in page
    assert hold.reason in page


def test_a_losing_challenger_is_not_the_model_described():
    config = config_with(**BUDGET)
    evaluation = evaluated(experiment(2, users=30_000), blurred(0.1, 2), Formula(), config.budget)
    page = words(page_for(evaluation, config))
    assert "Version 3 stays the champion." in page
    shown = [
        f"<b>+{100 * each.offers[1].auuc.value:.2f}" in page
        for each in (evaluation.champion, evaluation.challenger)
    ]
    assert shown == [True, False]


@pytest.mark.parametrize("rows", [None, 0, 5, 60])
@pytest.mark.parametrize("budget", [{}, BUDGET, BUDGET | {"total": 0}])
def test_a_night_with_little_or_no_evidence_claims_nothing(rows, budget):
    config = config_with(**budget)
    evaluation = None if rows is None else evaluated(experiment(3)[:rows], budget=config.budget)
    page = words(page_for(evaluation, config, findings=ASSUMED, warnings=["Training failed."]))
    for statement in ("Layer 3 was assumed", "no clear evidence that the effect differs", "Training failed."):
        assert statement in page
    for claim in ("beat ", "Beats random", ">nan", " nan"):
        assert claim not in page


@pytest.mark.parametrize(
    ("rates", "gains", "headline", "evidence"),
    [
        (truth, [], "Give an offer to", "On held-out users, targeting at this spend gained"),
        (
            lambda rows: 0.3 + 0 * truth(rows),
            [],
            "Tonight's list is unproven",
            "not measurably better than giving",
        ),
        (truth, [90, 90], "Give an offer to", "gained 90% of what was expected"),
        (truth, [5, 5], "Tonight's list is unproven", "gained 5% of what was expected"),
    ],
)
def test_the_headline_has_the_tables_total_and_advises_only_on_evidence(rates, gains, headline, evidence):
    config = config_with(**BUDGET)
    evaluation = evaluated(experiment(2, users=30_000, rates=rates), budget=config.budget)
    ledger = [entry(day, gain) for day, gain in enumerate(gains)]
    page = page_for(evaluation, config, assessment=evaluation.challenger, ledger=ledger)
    screen = first_screen(page)
    assert f"<h1>{headline}" in screen
    assert evidence in screen
    total = screen.partition("expects the list to gain ")[2].split()[0]
    assert f"<td><b>{total}</b></tr>" in page
    assert ('id="ledger"' in page) == bool(gains)


def first_screen(page: str) -> str:
    return words(page).partition("<header>")[2].partition("</header>")[0]


@pytest.mark.parametrize(
    ("measured", "trained", "subject"),
    [(True, True, "All figures"), (True, False, "Measured figures"), (False, True, "The model's scores")],
)
def test_the_first_screen_says_what_rests_on_the_features(measured, trained, subject):
    model = Formula(profile=assigned("targeted"), propensities=by_rules)
    evaluation = evaluated(experiment(6, rules=by_rules), model) if measured else None
    findings = LEARNED.model_copy(update={"targeted": trained})
    screen = first_screen(page_for(evaluation, findings=findings))
    assert f"{subject} rest on the features explaining the targeting" in screen
    assert ("% for “large”" in screen) == measured
    assert "for “small”" not in screen


def test_logs_with_no_comparison_claim_nothing():
    model = Formula(profile=assigned("targeted"), propensities=lambda rows: by_rules(rows) * [1, 0, 0])
    page = words(page_for(evaluated(experiment(6, rules=by_rules), model)))
    assert "(100% for “small”, 100% for “large”)" in page
    for claim in ("beat ", "Beats random", ">nan", " nan"):
        assert claim not in page


def test_the_first_screen_says_when_only_random_rows_were_measured():
    table = experiment(6).append_column(columns.RANDOM, pa.array(np.arange(4_000) < 1_500))
    screen = first_screen(page_for(evaluated(table, Formula(profile=assigned("mixed")))))
    assert "only from the 1,500 held-out exposures that were assigned at random" in screen
    assert "rest on the features" not in screen
    assert 'id="targeting"' not in page_for(evaluated(table))


def test_a_test_that_finds_no_variation_hides_no_scores():
    page = words(page_for(evaluated(experiment(7, users=30_000)), findings=ASSUMED))
    for statement in ("the ranking still beats random", "<h3>need <span>", "these may be chance"):
        assert statement in page


def test_each_offers_curve_is_drawn_for_mlflow():
    evaluation = evaluated(experiment(4))
    figures = uplift_figures(evaluation)
    assert list(figures) == ["small", "large"]
    drawn = figures["large"].axes[0].lines[-1].get_ydata()
    assert list(drawn) == pytest.approx([point.value for point in evaluation.challenger.offers[1].qini.y])


@pytest.mark.parametrize(
    ("plain", "personal", "headline"),
    [
        (blurred(0.1, 2), Formula(), "History adds +"),
        (Formula(), Formula(), "History is not measurably worth more"),
        (Formula(), blurred(0.2, 3), "Personal scores were measurably less accurate."),
        (Formula(), None, "There are no histories to target by."),
    ],
)
def test_the_report_says_what_history_was_worth(plain, personal, headline):
    config, model = config_with(**BUDGET), replace(plain, personal_outcomes=personal and personal.outcomes)
    evaluation = evaluated(experiment(6, users=80_000), model, budget=config.budget)
    findings = LEARNED.model_copy(update={"history": "learned" if personal else "none"})
    assert headline in words(page_for(evaluation, config, findings=findings))


def page_full_of_markup() -> str:
    arms = ("none", "small", MARKUP)
    config = config_with(total=3_000, cost={"small": 2, MARKUP: 5}).model_copy(update={"name": MARKUP})
    treatment = PROFILE.treatment.model_copy(update={"arms": arms})
    features = (PROFILE.features[0].model_copy(update={"name": MARKUP}),)
    profile = PROFILE.model_copy(update={"treatment": treatment, "features": features})
    frame = experiment(5, users=30_000).to_pandas().replace({columns.ARM: {"large": MARKUP}})
    frame = frame.assign(**{MARKUP: frame["need"], columns.REPEATED: True})
    model = replace(Formula(), profile=profile, used_features=(MARKUP,))

    def forecast(model, rows):
        seen = rows[columns.OUTCOME].to_numpy()[::-1]
        return {"model": 0 * seen + 0.38, "it_repeats": seen, "ignore_it": 0 * seen + 0.5}

    scores = scores_of(truth(frame[:5_000]), arms=[columns.suffix(arm) for arm in arms])
    return page_for(
        evaluated(pa.Table.from_pandas(frame), model, budget=config.budget, forecast=forecast),
        config,
        profile=profile,
        allocation=allocated(scores, config, treatment)[1],
        gate=GateResult(
            checks=[Check(table="users", name="ids", passed=False, message=MARKUP, stops=None)],
            drift=[Drift(feature=MARKUP, distance=0.3, missing_before=0, missing_now=0.01)],
        ),
        left_out=[LeftOut(table="exposures", reason="outcome window still open", rows=1_234)],
        warnings=[MARKUP],
    )


def test_in_a_browser_the_page_is_whole_loads_nothing_and_keeps_labels_as_text(tmp_path):
    chromium = shutil.which("chromium") or pytest.skip("Put `chromium` on PATH.")
    from playwright.sync_api import sync_playwright

    file = tmp_path / "report.html"
    file.write_text(page_full_of_markup(), encoding="utf-8")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=chromium) as browser:
        page, requests, complaints = browser.new_page(offline=True), [], []
        page.on("request", lambda request: requests.append(request.url))
        page.on("console", lambda message: complaints.append(message.text))
        page.goto(file.as_uri())

        assert [url for url in requests if not url.startswith("data:")] == [file.as_uri()]
        assert not complaints
        assert page.title().startswith(MARKUP)
        assert page.locator("script, [onerror]").count() == 0
        assert page.locator("h1").inner_text().startswith("Give an offer to")
        assert "beat spending the same at random" in page.locator(".lede").inner_text()
        assert "Layer 3 was learned" in page.locator("#trait").inner_text()
        assert "The model is better" in page.locator("#layer3").inner_text()
        for section in ("spend", "effects", "curves", "drivers", "drift", "checks"):
            assert MARKUP in page.locator(f"#{section}").inner_text()
        assert page.evaluate("[...document.images].map(image => image.naturalWidth > 0)") == [True] * 7
        for width in (1280, 390):
            page.set_viewport_size({"width": width, "height": 800})
            assert page.evaluate("document.documentElement.scrollWidth") == width


def test_the_report_speaks_money_and_names_the_limits_that_bind():
    config = config_with(
        total=10**6, cost=BUDGET["cost"], max_users={"large": 100}, min_return=0.03, explore=0
    )
    allocation = allocated(scores_of(truth(people(np.random.default_rng(0), 5_000))), config)[1]
    text = words(page_for(evaluated(experiment(0), budget=config.budget), config, allocation=allocation))
    assert f"Cost of one more retained<td>{allocation.spend / allocation.gain:.1f}" in text
    assert "The last unit of money bought<td>0.0300" in text
    assert "other limits bind: max_users.large, min_return" in text


def test_offers_that_all_lower_the_outcome_bring_up_the_key_unless_it_is_set():
    exposures, lowered = config_with().exposures, world(lambda need: (-0.1, -0.2)).challenger
    assert 'better = "lower"' in wrong_direction(lowered, exposures)[0]
    assert wrong_direction(lowered, exposures.model_copy(update={"better": "higher"})) == ()
    assert wrong_direction(world(lambda need: (-0.1, 0.1)).challenger, exposures) == ()


@pytest.mark.parametrize(
    ("low", "high", "warning"), [(60, 140, None), (120, 200, "measurably passed"), (-400, 600, "too fine")]
)
def test_a_guardrail_that_the_holdout_cannot_vouch_for_and_an_empty_group_are_warned_of(low, high, warning):
    limits = {"guardrails": {"calls": 100}, "by": "city", "totals": {"Lyon": 900, "Atlantis": 0}}
    calls = {f"guardrail_calls_{arm}": [0.0] * 50 for arm in ("none", "small", "large")}
    scores = scores_of([[0, 1, 1]] * 50, group=["Lyon"] * 50, **calls)
    measured = Measured(guardrails={"calls": Estimate(value=(low + high) / 2, low=low, high=high)})
    allocation = allocated(scores, config_with(**BUDGET, **limits))[1]
    empty, *others = doubts(allocation.model_copy(update={"measured": measured}))
    assert "['Atlantis']" in empty
    assert [warning in each for each in others] == [True] * bool(warning)
