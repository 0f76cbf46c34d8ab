"""What a night found, and where its files are."""

from collections.abc import Iterator, Sequence
from pathlib import Path

from disco.evaluation.ledger import Pooled
from disco_pipelines.night.publishing import Manifest
from disco_pipelines.report import history_wording, ledger_wording, money_wording


def summary(manifest: Manifest, output: Path) -> str:
    files = {"report": manifest.report, **manifest.tables}
    lines = [
        f"{manifest.as_of}: version {manifest.model_version} scored {manifest.rows['scores']:,} users.",
        *manifest.reasons,
        *(warning.splitlines()[0] for warning in manifest.warnings),
        *(f"Notice: {notice}" for notice in manifest.notices[:5]),
        *_effects(manifest),
        "",
        *_findings(manifest),
        "",
        *(f"{name:<16} {output / path}" for name, path in files.items()),
    ]
    return "\n".join(lines)


def _effects(manifest: Manifest) -> Iterator[str]:
    def interval(name: str) -> str:
        value, low, high = (manifest.metrics.get(prefix + name) for prefix in ("", "low_", "high_"))
        return "not measured" if value is None or low is None else f"{value:+.3g} ({low:+.3g} to {high:+.3g})"

    names = ["effect", "auuc", *(["personal_auuc"] if manifest.findings.get("history") == "learned" else [])]
    rows = [
        (label, *(interval(f"{name}_{suffix}") for name in names))
        for label, suffix in list(manifest.arms.items())[1:]
    ]
    if manifest.metrics:
        lower = " (lower is better)" if manifest.better == "lower" else ""
        yield f"\nMeasured on held-out users, with 95% intervals{lower}:"
        rows.insert(
            0, ("offer", "average effect", "gain from targeting (AUUC)", "with history")[: 1 + len(names)]
        )
        yield from (f"  {line}" for line in aligned(rows))


def aligned(rows: Sequence[Sequence[str]]) -> Iterator[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ("   ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in rows)


def _findings(manifest: Manifest) -> Iterator[str]:
    findings = manifest.findings
    if manifest.targeting:
        yield manifest.targeting
    if not findings["effect_varies"] and findings.get("history") != "learned":
        yield "There is no clear evidence that the effect differs between users."
    if unused := history_wording.UNUSED.get(str(findings.get("history"))):
        yield f"{unused.headline} {unused.evidence}"
    elif manifest.budget:
        spender = "personal scores, from users' histories" if manifest.personal else "features alone"
        yield f"The budget follows the {spender}."
    if findings["layer3"] == "learned":
        yield "Counterfactuals: trait and luck were told apart from users' repeated exposures."
    else:
        yield "Counterfactuals: the data cannot tell trait from luck, so they rest on an assumption."
    if budget := manifest.budget:
        yield (
            f"The assignments are expected to cost {budget['spend']:,.0f} of {budget['total']:,.0f}, "
            f"and the model expects them to gain {budget['gain']:,.1f}."
        )
        if manifest.limits[1:]:
            yield f"Limits that bind: {money_wording.binding(manifest.limits)}."
    yield from (f"Ledger: {sentence}" for sentence in ledger_wording.findings(Pooled.of(manifest.ledger)))
