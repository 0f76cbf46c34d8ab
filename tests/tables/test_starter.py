import tomllib

import pytest

from disco.config import load_config
from disco_jobs.starter import starter_config
from tests.tables.nights import experiment


@pytest.mark.parametrize("name", ["Spring coupons.csv", "Spring coupons.parquet"])
def test_the_starter_config_is_valid_once_its_blanks_are_filled(tmp_path, name):
    odd = 'say "hi"\\ \n[users]'
    rows = experiment().rename(columns={"at": "sent_at", "coupon": "segment", "city": odd})
    rows["note"] = "\noutput = 1"
    (rows.to_csv if name.endswith("csv") else rows.to_parquet)(tmp_path / name, index=False)
    text = starter_config(str(tmp_path / name))
    assert '"segment" holds "none", "small"' in text
    assert tomllib.loads(text)["features"] == ["segment", "spend", odd, "note"]

    text = text.replace('treatment = ""', 'treatment = "segment"').replace('control = ""', 'control = "none"')
    lines = [line for line in text.splitlines() if not line.startswith('    "segment"')]
    (tmp_path / "night.toml").write_text("\n".join(lines))
    config = load_config(tmp_path / "night.toml")
    assert config.name == "spring_coupons"
    section = config.exposures
    assert (section.user_id, section.time, section.propensity) == ("user_id", "sent_at", "p")
    assert section.outcome == "retained"
