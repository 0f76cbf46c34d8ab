"""The stage table agrees with the stages' files, the config, the docs and the Airflow DAG."""

import ast
import re
from pathlib import Path

import pytest

from disco.config import Config
from disco_pipelines.stages import table
from disco_pipelines.stages.table import STAGES, TABLE, fingerprinted_sections

CHECKOUT = Path(__file__).parents[3]


def test_each_stage_has_a_file_and_comes_after_what_it_needs():
    assert {file.stem for file in Path(table.__file__).parent.glob("*.py")} == {*STAGES, "table", "__init__"}
    for position, stage in enumerate(TABLE):
        assert {*stage.needs, *stage.needs_if_judged} <= set(list(STAGES)[:position])
    assert TABLE[-1].name == "publish", "a rerun stops at a night that is already published"


def test_every_config_section_is_read_by_a_stage_or_is_an_address():
    read = {section for stage in TABLE for section in stage.reads}
    assert read == set(Config.model_fields) - {"output", "ray", "mlflow"}  # they say where things are
    assert fingerprinted_sections("publish") == read, "a finished night must be redone after any change"


@pytest.mark.parametrize(
    ("section", "outdated"),
    [
        ("budget", ["evaluate", "promote", "allocate", "publish"]),
        ("gate", ["validate", "train", "evaluate", "promote", "score", "allocate", "publish"]),
        ("promotion", ["train", "evaluate", "promote", "allocate", "publish"]),
        ("score", ["score", "allocate", "publish"]),
    ],
)
def test_a_section_is_in_the_fingerprints_of_the_stages_that_depend_on_it(section, outdated):
    assert [name for name in STAGES if section in fingerprinted_sections(name)] == outdated


def test_the_dag_has_the_stages_in_order_and_goes_on_after_those_that_make_the_challenger():
    """The DAG is parsed, not imported, because Airflow has an environment of its own."""
    dag = ast.parse((CHECKOUT / "infra/airflow/dags/disco_nightly.py").read_text())
    calls = [
        node for node in ast.walk(dag) if isinstance(node, ast.Call) and ast.unparse(node.func) == "stage"
    ]
    tasks = [(call.args[0].value, {word.arg: word.value.value for word in call.keywords}) for call in calls]

    expected = [
        (
            stage.name,
            {"trigger_rule": "all_done"}
            if before and before.makes_challenger and not stage.makes_challenger
            else {},
        )
        for before, stage in zip([None, *TABLE], TABLE, strict=False)
    ]
    assert tasks == expected


def test_the_manual_lists_the_stages_in_order():
    rows = (CHECKOUT / "docs/operations.md").read_text().partition("| Stage |")[2].partition("\n\n")[0]
    assert re.findall(r"^\| `(\w+)`", rows, re.MULTILINE) == list(STAGES)
