import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from disco_pipelines.cli.display import engine_output_to
from disco_pipelines.night.status import explain
from disco_pipelines.redaction import redact


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("postgresql://ann:hunter2@db:5432/mlflow", "postgresql://***@db:5432/mlflow"),
        ("no s3a://KEY:se/cr+et@lake/users here", "no s3a://***@lake/users here"),
        ("https://token@host/path", "https://***@host/path"),
        ("https://host/f?sv=1&sig=abc%2F&x=2", "https://host/f?sv=1&sig=***&x=2"),
        ("jdbc:sqlserver://db;user=ann;Password=hunter2;", "jdbc:sqlserver://db;user=ann;Password=***;"),
    ],
)
def test_credentials_are_masked(text, safe):
    assert redact(text) == safe


@pytest.mark.parametrize(
    "text", ["models:/coupons@champion", "file:///home/ann@work/out", "http://host:5000/a"]
)
def test_a_uri_without_credentials_is_kept(text):
    assert redact(text) == text


@settings(derandomize=True)
@given(st.text(st.characters(min_codepoint=33, max_codepoint=126)))
def test_no_password_survives_whatever_its_characters(password):
    assert (
        redact(f"cannot reach mysql://ann:{password}@db/runs today")
        == "cannot reach mysql://***@db/runs today"
    )


def test_errors_and_what_an_engine_prints_lose_their_credentials(tmp_path):
    with engine_output_to(tmp_path / "night.log"):
        subprocess.run(["echo", "opening s3a://ann:hunter2@lake/users"], check=True)
    assert (tmp_path / "night.log").read_text() == "opening s3a://***@lake/users\n"
    assert explain(OSError("no s3a://ann:hunter2@lake")) == "OSError: no s3a://***@lake"
