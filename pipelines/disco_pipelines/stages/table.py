"""The stages, in order. Commands, reruns and fingerprints follow from this table.

A stage is the module of its name in this folder, and defines:

    run(night)            Returns the result, which later stages find in `night.results`.
    stored_result(night)  Optional. A result kept outside `work/`. If there is one, nothing is run.
    conclude(night)       Optional. Raises what should fail the stage's command, but not a later stage.

`run` skips finished work by calling `night.cached`. `publish` stays last, because a published night is done.
A stage imports its engine inside `run`, so that a command loads only the engines that it uses.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Stage:
    name: str
    help: str
    needs: tuple[str, ...] = ()  # these run first
    reads: tuple[str, ...] = ()  # config sections: a change in one makes the stage's work out of date
    needs_if_judged: tuple[str, ...] = ()  # only if the model that scores took part in tonight's decision
    makes_challenger: bool = False  # if it fails, `disco run` goes on with the champion


TABLE = (
    Stage(
        "prepare",
        "Join and split the tables, on Spark.",
        reads=("features", "features_skip_roles", "categorical", "exposures", "users", "offers", "spark"),
    ),
    Stage("validate", "Check the prepared tables, with Great Expectations.", ("prepare",), reads=("gate",)),
    Stage(
        "train",
        "Train and register a challenger, on Ray Train.",
        needs=("validate",),
        reads=("name", "model", "train", "promotion"),  # a version is judged once, so new rules need another
        makes_challenger=True,
    ),
    Stage(
        "evaluate",
        "Measure the challenger and the champion on held-out users.",
        needs=("train", "prepare"),  # a registered challenger outlasts the prepared tables
        reads=("budget",),
        makes_challenger=True,
    ),
    Stage(
        "promote",
        "Make the challenger the champion, if it has earned that.",
        ("evaluate",),
        makes_challenger=True,
    ),
    Stage("score", "Score every user with the champion, on Ray Data.", ("validate",), reads=("score",)),
    Stage(
        "allocate",
        "Give each user an arm, within the budget.",
        needs=("score",),
        reads=("budget",),
        needs_if_judged=("evaluate",),  # a hold depends on the gain measured at tonight's budget
    ),
    Stage("publish", "Publish the tables and the report, and point latest.json at them.", ("allocate",)),
)
STAGES = {stage.name: stage for stage in TABLE}


def fingerprinted_sections(name: str) -> set[str]:
    """The config sections that the stage reads, and those of every stage that it needs."""
    stage = STAGES[name]
    return set(stage.reads).union(*map(fingerprinted_sections, stage.needs + stage.needs_if_judged))
