import subprocess
import sys

import pytest

from disco.errors import DiscoError
from disco_jobs.session import FIXED, require_java

TWO_SESSIONS = """
import sys
from pathlib import Path
import psutil
from disco_jobs.session import spark_session
from tests.jobs.nights import config_for

for _ in range(2):
    secrets = {"spark.hadoop.fs.s3a.secret.key": "hush", "spark.sql.catalog.c.url": "jdbc:x://me:hush@db"}
    config = config_for("unused", "unused", top={"spark": {"conf": secrets}})
    with spark_session(config, Path(sys.argv[1])) as spark:
        assert spark.range(3).toArrow().num_rows == 3
        [jvm] = psutil.Process().children()
        assert "hush" not in str(jvm.cmdline()) and "spark.ui.enabled=false" in jvm.cmdline()
        assert {key: spark.conf.get(key) for key in secrets} == secrets
        assert spark._jsc.hadoopConfiguration().get("fs.s3a.secret.key") == "hush"
        hosts = {end.ip for each in jvm.net_connections() for end in (each.laddr, each.raddr) if end}
        assert {host.removeprefix("::ffff:") for host in hosts} == {"127.0.0.1"}, hosts
    assert psutil.Process().children() == []
print("done")
"""


def test_a_missing_or_old_java_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(DiscoError, match="Java was not found under JAVA_HOME"):
        require_java()
    java = tmp_path / "bin" / "java"
    java.parent.mkdir()
    java.write_text("#!/bin/sh\necho 'java version \"1.8.0_402\"' >&2\n")
    java.chmod(0o755)
    with pytest.raises(DiscoError, match=r"is Java 8\. Spark needs Java 17"):
        require_java()


def test_a_catalog_session_can_copy_every_fixed_setting(spark):
    assert FIXED.items() <= spark.conf.getAll.items()


@pytest.mark.slow
def test_embedded_spark_stays_on_loopback_writes_only_to_its_log_and_leaves_no_jvm(tmp_path, pytestconfig):
    command = [sys.executable, "-c", TWO_SESSIONS, tmp_path / "spark.log"]
    result = subprocess.run(command, capture_output=True, text=True, cwd=pytestconfig.rootpath, check=False)
    assert (result.stdout, result.stderr) == ("done\n", "")
    assert "log level" in (tmp_path / "spark.log").read_text()
