"""Joins and splits the user's tables, on Spark."""

from pathlib import Path

from disco.data.preparation import Preparation
from disco_pipelines.night.context import Line, Night
from disco_pipelines.night.earlier_lists import lists_to_read
from disco_pipelines.night.workspace import remove_older_work


def run(night: Night) -> Preparation:
    lists = lists_to_read(night)

    def work(folder: Path, line: Line) -> Preparation:
        from disco_jobs.prepared_tables import prepare

        remove_older_work(night.work, night.as_of)
        prepared = prepare(night.spark(), night.config, night.as_of, folder, lists)
        line.result = f"{prepared.exposure_rows:,} exposures, {prepared.population_rows:,} users to score"
        if left_out := prepared.logged_rows - prepared.exposure_rows:
            line.result += f", {left_out:,} exposures left out"
        return prepared

    def is_current(prepared: Preparation) -> bool:
        """An earlier date may have been published or deleted since, or the cooldown may have changed."""
        return night.same_input or {each.name for each in lists} == set(prepared.lists)

    return night.cached("prepare", Preparation, work, is_current=is_current)
