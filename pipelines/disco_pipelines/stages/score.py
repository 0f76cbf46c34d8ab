"""Writes `scores` and `counterfactuals` with the champion, on Ray Data."""

from pathlib import Path

from disco_pipelines.night.context import Line, Night
from disco_pipelines.night.publishing import Scoring
from disco_pipelines.night.scoring_model import has_pasts, usable_model


def run(night: Night) -> Scoring:
    model, users, device = usable_model(night), night.config.users, night.config.score.device
    population, exposures = night.prepared / "population", night.prepared / "exposures"

    def work(folder: Path, line: Line) -> Scoring:
        from disco_pipelines.distributed.batches import parquet_files
        from disco_pipelines.distributed.scoring_job import FinishedExposures, Scorer

        night.start_ray()
        files = len(parquet_files(population) + parquet_files(exposures))  # about one is written for each
        line.fraction = lambda: len(list(folder.glob("*/*.parquet"))) / files
        scorer = Scorer(night.saved_model(model), model.number, night.as_of, bool(users and users.eligible))
        finished = FinishedExposures(exposures, night.preparation.today) if has_pasts(night) else None
        rows = {"scores": scorer.write_scores(population, folder / "scores", device, finished)}
        line.result = f"{rows['scores']:,} users, by version {model.number}"
        if night.gate.training_faults:
            warning = "There are no counterfactuals, because the exposures were refused."
            if night.load_model(model).reads_history:
                warning += " For the same reason, personal scores come from the features alone."
            return Scoring(rows=rows, warnings=(warning,))
        rows["counterfactuals"] = scorer.write_counterfactuals(exposures, folder / "counterfactuals", device)
        return Scoring(rows=rows, warnings=())

    return night.cached("score", Scoring, work, model.source, night.preparation.lists)
