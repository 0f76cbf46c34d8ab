"""Fills the page's template."""

from collections.abc import Sequence
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from disco.allocation.totals import Allocation
from disco.config import Config
from disco.data.gate_result import GateResult
from disco.data.preparation import LeftOut
from disco.data.profile import Profile
from disco.evaluation.records import Assessment, Decision
from disco.evaluation.safety import Hold
from disco_pipelines.report import figures
from disco_pipelines.report.wording import (
    RATIONED_SHARE,
    Units,
    number,
    targeted_spend,
    verdict,
    withheld,
)

if TYPE_CHECKING:
    from disco.model.findings import Findings

CHARTED_OFFERS = 10


def render(
    *,
    config: Config,
    as_of: date,
    model_version: int,
    promoted: bool,
    profile: Profile,
    findings: "Findings",
    assessment: Assessment | None,
    hold: Hold | None,
    decision: Decision | None,
    allocation: Allocation | None,
    gate: GateResult,
    left_out: Sequence[LeftOut],
    warnings: Sequence[str] = (),
) -> str:
    """The page describes the model that scored: tonight's challenger if `promoted`, else the champion."""
    found = assessment or Assessment(rows=0)
    units = Units(profile.outcome.binary)
    shown = [offer for offer in found.offers if offer.effect.measured.known]
    largest = sorted(shown, key=lambda offer: -offer.effect.measured.value)[:CHARTED_OFFERS]
    cells = [cell for driver in found.drivers for each in driver.segments for cell in each.offers.values()]

    environment = Environment(
        loader=PackageLoader("disco_pipelines.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": number, "count": "{:,}".format, "percent": _percent}
    environment.filters["uri"] = figures.data_uri
    return environment.get_template("page.html").render(
        config=config,
        as_of=as_of,
        model_version=model_version,
        promoted=promoted,
        profile=profile,
        findings=findings,
        decision=decision,
        allocation=allocation,
        gate=gate,
        left_out=left_out,
        warnings=warnings,
        found=found,
        units=units,
        figures=figures,
        hold=hold,
        verdict=withheld(hold, allocation) if hold else verdict(found.policy, allocation, units),
        rationed_share=RATIONED_SHARE,
        spend=targeted_spend(allocation) if allocation else None,
        charted=[offer for offer in shown if offer.label in {each.label for each in largest}],
        strongest=float(np.abs([cell.predicted for cell in cells]).max(initial=1e-12)),
    )


def _percent(share: float) -> str:
    return f"{100 * share:.0f}%" if share >= 0.1 else f"{100 * share:.2g}%"
