"""Fills the page's template."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined

from disco.allocation.totals import Allocation
from disco.config import Config
from disco.data.gate_result import GateResult
from disco.data.preparation import LeftOut
from disco.data.profile import Profile
from disco.evaluation import figures
from disco.evaluation.holds import Hold
from disco.evaluation.ledger import Entry, Pooled
from disco.evaluation.records import Assessment, Decision
from disco.model.findings import Findings
from disco_pipelines.report import history_wording, ledger_wording, money_wording, wording

LISTED_NIGHTS = 7
LISTED_LIMITS = 10


@dataclass(frozen=True, kw_only=True)
class Report:
    """Describes the model that scored: tonight's challenger if `promoted`, else the champion."""

    config: Config
    as_of: date
    model_version: int
    promoted: bool
    profile: Profile
    findings: Findings
    assessment: Assessment | None
    hold: Hold | None
    decision: Decision | None
    allocation: Allocation | None
    gate: GateResult
    left_out: Sequence[LeftOut]
    warnings: Sequence[str] = ()
    ledger: Sequence[Entry] = ()

    def render(self) -> str:
        found, hold, allocation = self.assessment or Assessment(rows=0), self.hold, self.allocation
        units, pooled = wording.Units(self.profile.outcome.binary), Pooled.of(self.ledger)
        cells = [
            cell for driver in found.drivers for each in driver.segments for cell in each.offers.values()
        ]

        environment = Environment(
            loader=PackageLoader("disco_pipelines.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {"number": wording.number, "count": "{:,}".format, "percent": wording.percent}
        environment.filters["uri"] = figures.data_uri
        return environment.get_template("page.html").render(
            **vars(self),
            found=found,
            units=units,
            bare_units=wording.Units(binary=False),
            figures=figures,
            pooled=pooled,
            ledger_wording=ledger_wording,
            money_wording=money_wording,
            listed_limits=LISTED_LIMITS,
            listed_nights=LISTED_NIGHTS,
            verdict=wording.withheld(hold, allocation)
            if hold
            else wording.verdict(found.policy, allocation, units, pooled.recent),
            targeting=wording.targeting(found, model_targeted=self.findings.targeted),
            history=history_wording.verdict(self.findings.history, found.history, allocation, units),
            predicted_gain=wording.predicted_gain,
            rationed_share=wording.RATIONED_SHARE,
            spend=wording.targeted_spend(allocation) if allocation else None,
            charted=figures.charted_offers(found),
            strongest=float(np.abs([cell.predicted for cell in cells]).max(initial=1e-12)),
        )
