"""Measures the challenger and the champion on the held-out users, on Ray Data."""

from pathlib import Path

from disco.evaluation.records import Evaluation
from disco_pipelines.night.context import Line, Night
from disco_pipelines.night.failures import recording_failure


def run(night: Night) -> Evaluation:
    challenger = night.results["train"]
    champion = night.champion_to_beat(challenger)

    @recording_failure(night, "evaluate")
    def work(_: Path, line: Line) -> Evaluation:
        from disco.evaluation.figures import uplift_figures
        from disco_pipelines.distributed.evaluation_job import evaluate

        night.start_ray()
        evaluation = evaluate(
            night.prepared / "exposures",
            night.load_model(challenger),
            night.load_model(champion) if champion else None,
            night.config,
            same_split=champion is None or champion.split == night.preparation.split,
            same_outcome=champion is None or not night.registry.other_outcome(champion),
        )
        night.run.log_metrics(evaluation.metrics())
        for suffix, figure in uplift_figures(evaluation).items():
            night.run.log_figure(f"uplift_curves/{suffix}.png", figure)
        line.result = f"{evaluation.rows:,} held-out rows"
        return evaluation

    return night.cached("evaluate", Evaluation, work, challenger.source, champion and champion.source)
