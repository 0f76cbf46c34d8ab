import pytest

from disco.config import load_config
from disco.errors import ConfigError
from disco_jobs.session import spark_session
from disco_pipelines.cli.demo import CONFIG
from disco_pipelines.night.input_digests import catalog_digest


@pytest.mark.slow
def test_a_catalog_tables_digest_follows_its_rows_and_not_their_order(tmp_path):
    (tmp_path / "disco.toml").write_text(CONFIG)
    with spark_session(load_config(tmp_path / "disco.toml"), tmp_path / "spark.log") as spark:

        def digest_of(rows: str) -> str:
            spark.sql(f"SELECT * FROM VALUES {rows} AS t(`user.id`, tags)").createOrReplaceGlobalTempView(
                "digested"
            )
            return catalog_digest(spark, "global_temp.digested")

        first = digest_of("(1, map('a', 1)), (2, map('a', 2))")
        assert digest_of("(2, map('a', 2)), (1, map('a', 1))") == first
        assert digest_of("(1, map('a', 2)), (2, map('a', 1))") != first
        with pytest.raises(ConfigError, match="absent"):
            catalog_digest(spark, "absent")
