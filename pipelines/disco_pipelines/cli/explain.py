"""`disco explain`: one user's scores on the last published night, and each feature's part in them."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from disco.config import Config
from disco.errors import DiscoError
from disco.model.api import DiscoModel
from disco_pipelines.cli.explain_decision import Decision
from disco_pipelines.cli.summary import aligned
from disco_pipelines.night import one_user, publishing
from disco_pipelines.night.ownership import check_owner
from disco_pipelines.night.publishing import Manifest
from disco_pipelines.registry.versions import Registry
from disco_pipelines.report.wording import number

LISTED_FEATURES = 8


def describe_user(config: Config, user_id: str) -> str:
    check_owner(config)
    output = Path(config.output)
    manifest = publishing.latest(output)
    if not (manifest and publishing.is_whole(output, manifest)):
        raise DiscoError(f"Nothing is published in {output}. Run a night first.")
    row = one_user.published_row(output, manifest, "scores", user_id)
    [scores], model = row.to_pylist(), _scoring_model(config, manifest)
    offers = list(manifest.arms)[1:]
    sections = [[f"User {user_id} on {manifest.as_of}, by version {manifest.model_version}."]]
    if manifest.budget and config.budget:
        [given] = one_user.published_row(output, manifest, "assignments", user_id).to_pylist()
        decision = Decision.of(config, manifest, model.profile.treatment, row, given)
        sections += [[*decision.sentences()], [*decision.table()]]
        offer = decision.main_offer or offers[0]
    else:
        sign = config.exposures.sign
        offer = max(offers, key=lambda offer: sign * scores[f"uplift_{manifest.arms[offer]}"])
    sections += [[*_uplifts(manifest, scores)], [*_parts(output, manifest, model, user_id, offer, scores)]]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)


def _scoring_model(config: Config, manifest: Manifest) -> DiscoModel:
    registry = Registry(config)
    version = registry.version(manifest.model_version)
    assert version
    with TemporaryDirectory() as folder:
        return DiscoModel.load(registry.download(version, Path(folder)))


def _uplifts(manifest: Manifest, scores: Mapping[str, Any]) -> Iterator[str]:
    with_history = manifest.findings.get("history") == "learned"
    rows = [["offer", "uplift from features", "95% interval", "history adds" * with_history, ""]]
    for label, suffix in list(manifest.arms.items())[1:]:
        uplift = scores[f"uplift_{suffix}"]
        low, high, personal = (scores.get(f"{kind}_uplift_{suffix}") for kind in ("low", "high", "personal"))
        rows.append(
            [
                label,
                number(uplift, "+"),
                "n/a" if low is None or high is None else f"{number(low, '+')} to {number(high, '+')}",
                number(personal - uplift, "+", beside=uplift) if with_history else "",
                "" if scores.get(f"comparable_{suffix}", True) else "an extrapolation",
            ]
        )
    return aligned(rows)


def _parts(
    output: Path, manifest: Manifest, model: DiscoModel, user_id: str, offer: str, scores: Mapping[str, Any]
) -> Iterator[str]:
    uplift = scores[f"uplift_{manifest.arms[offer]}"]
    # The input may have changed since. The features that were scored are those that give the same uplift.
    for own, others in one_user.prepared_rows(output, manifest, user_id, model.used_features):
        if np.isclose(model.uplift(own)[offer].iloc[0], uplift, rtol=1e-2, atol=1e-5):
            parts = model.explain(own, offer, among=others).iloc[0]
            largest = parts[parts != 0].abs().nlargest(LISTED_FEATURES).index
            rows = [(name, _spelled(own[name].iloc[0]), parts[name]) for name in largest]
            rows += [("other features", "", parts.drop(largest).sum())] * bool(parts.drop(largest).any())
            rows = [("the average user", "", uplift - parts.sum()), *rows, ("this user", "", uplift)]
            size = max(abs(part) for *_, part in rows)
            yield f"What makes up the uplift of {offer!r} from features:"
            yield from aligned([(f"  {name}", value, number(part, "+", size)) for name, value, part in rows])
            return
    yield (
        "The features that were scored are no longer in the work folder. If the input is unchanged, "
        f"`disco prepare CONFIG --as-of {manifest.as_of}` brings them back."
    )


def _spelled(value: object) -> str:
    if isinstance(value, str):
        return value
    return "(missing)" if value is None or value != value else f"{value:g}"
