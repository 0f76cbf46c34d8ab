"""Inputs on an S3 server and in a Hive metastore.

Spark's S3 connector is not on PyPI. In its place, Hadoop maps the bucket's name to a local copy, so only
the requests that `disco` makes itself reach the server.
"""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import pytest
from pyarrow import fs

from disco.config import load_config
from disco.data import columns
from disco.errors import ConfigError
from disco_jobs.session import spark_session
from disco_jobs.starter.template import starter_config
from disco_pipelines.cli.demo import write_demo
from disco_pipelines.night.input_digests import files_digest
from tests.cluster.services import HOST
from tests.pipelines.driving import DISCO, FIRST_NIGHT, user_environment

pytestmark = pytest.mark.cluster

USERS = 1_000


@pytest.fixture(scope="module")
def local(tmp_path_factory) -> Path:
    """The demo's tables, with a copy of the bucket's files in `lake`."""
    folder = write_demo(tmp_path_factory.mktemp("remote"), FIRST_NIGHT, USERS).parent
    exposures = pd.read_parquet(folder / "exposures.parquet")
    exposures.to_parquet(folder / "lake" / "log", partition_cols=["assigned_at"])
    exposures.to_csv(folder / "lake" / "log.csv", sep=";", index=False)
    return folder


@pytest.fixture(scope="module")
def s3(local) -> Iterator[fs.S3FileSystem]:
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer(HOST, port=0, verbose=False)
    # With all of these set, no client asks Amazon or a metadata address for anything.
    with pytest.MonkeyPatch.context() as patch:
        for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
            patch.setenv(name, "testing")
        patch.setenv("AWS_REGION", "us-east-1")
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("no_proxy", HOST)
        server.start()
        try:
            endpoint = f"http://{HOST}:{server.get_host_and_port()[1]}"
            patch.setenv("AWS_ENDPOINT_URL_S3", endpoint)
            system = fs.S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True)
            system.create_dir("lake")
            fs.copy_files(str(local / "lake"), "lake", destination_filesystem=system)
            yield system
        finally:
            server.stop()


@pytest.mark.usefixtures("s3")
@pytest.mark.parametrize("name", ["log", "log.csv"])
def test_disco_init_reads_a_bucket_as_it_does_a_folder(local, name):
    path, uri = str(local / "lake" / name), f"s3a://lake/{name}"
    assert starter_config(uri) == starter_config(path).replace(path, uri)


def test_a_changed_object_changes_the_digest_and_a_missing_one_is_named(s3):
    def digest_with(text: bytes) -> str:
        with s3.open_output_stream("lake/daily/part.csv") as stream:
            stream.write(text)
        return files_digest("s3://lake/daily/")

    assert digest_with(b"a\n1\n") == files_digest("s3://lake/daily") != digest_with(b"a\n1\n2\n")
    with pytest.raises(ConfigError, match="no file or folder at lake/absent"):
        files_digest("s3://lake/absent")


@pytest.mark.usefixtures("s3")
def test_exposures_in_a_bucket_are_joined_to_users_in_hive(local, tmp_path):
    conf = {
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": str(tmp_path / "warehouse"),
        "spark.hadoop.javax.jdo.option.ConnectionURL": f"jdbc:derby:{tmp_path}/metastore;create=true",
        "spark.driver.extraJavaOptions": f"-Dderby.stream.error.file={tmp_path}/derby.log",
        "spark.hadoop.fs.s3a.impl": "org.apache.hadoop.fs.viewfs.ViewFileSystemOverloadScheme",
        "spark.hadoop.fs.viewfs.mounttable.lake.linkFallback": (local / "lake").as_uri(),
    }
    text = (local / "disco.toml").read_text().replace("exposures.parquet", "s3a://lake/log")
    text = text.replace('path = "users.parquet"', 'table = "crm.users"').replace("basket", "meanBasket")
    settings = "".join(f'"{key}" = {json.dumps(value)}\n' for key, value in conf.items())
    (config := tmp_path / "disco.toml").write_text(f"{text}[spark.conf]\n{settings}")
    users = pd.read_parquet(local / "users.parquet").rename(columns={"basket": "meanBasket"})
    users.to_parquet(tmp_path / "users", partition_cols=["snapshot_at"])
    with spark_session(load_config(config), tmp_path / "spark.log") as spark:
        kinds = spark.read.parquet(str(tmp_path / "users")).drop("snapshot_at").schema.toDDL().lower()
        spark.sql("CREATE DATABASE crm")
        spark.sql(
            f"CREATE EXTERNAL TABLE crm.users ({kinds}) PARTITIONED BY (snapshot_at date) "
            f"STORED AS PARQUET LOCATION '{tmp_path}/users'"
        )
        spark.sql("MSCK REPAIR TABLE crm.users")

    command = [DISCO, "prepare", config, "--as-of", str(FIRST_NIGHT)]
    subprocess.run(command, env=user_environment(), timeout=900, check=True)

    [prepared] = tmp_path.glob("work/*/prepare")
    log = pd.read_parquet(local / "exposures.parquet").dropna(subset="retained")
    exposures = pd.read_parquet(prepared / "exposures")
    assert (len(exposures), exposures[columns.OUTCOME].sum()) == (len(log), log["retained"].sum())
    population = pd.read_parquet(prepared / "population").sort_values(columns.USER_ID)
    newest = users[users["snapshot_at"] == users["snapshot_at"].max()].sort_values("user_id")
    assert list(population["meanBasket"]) == pytest.approx(list(newest["meanBasket"]))
