"""Starts Spark, embedded or against a master, and stops it again."""

import os
import re
import shutil
import subprocess
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark import SparkConf, SparkContext
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from disco.config import Config
from disco.errors import DiscoError
from disco_jobs.reading.files import data_files

OLDEST_JAVA = 17
# Settings that take effect only on the JVM's command line, which anyone on the machine can read.
AT_LAUNCH = r"spark\.(master|jars|files|archives|(driver|submit|kerberos|yarn)\.)"

# Results depend on these, so `[spark.conf]` cannot change them.
FIXED = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.caseSensitive": "true",
    "spark.sql.legacy.timeParserPolicy": "CORRECTED",
    "spark.sql.legacy.parquet.nanosAsLong": "true",  # pandas' timestamps are refused otherwise
    "spark.sql.csv.parser.columnPruning.enabled": "false",  # or a row with a stray separator passes
}
DEFAULTS = {
    "spark.ui.showConsoleProgress": "false",
    "spark.python.sql.dataFrameDebugging.enabled": "false",  # triples the cost of building a plan
    "spark.sql.codegen.hugeMethodLimit": "8000",  # the JVM only interprets a longer method
    "spark.sql.requireAllClusterKeysForCoPartition": "false",  # tables in the same buckets join as they lie
    "spark.hadoop.mapreduce.fileoutputcommitter.marksuccessfuljobs": "false",
}
EMBEDDED = {
    "spark.master": "local[*]",
    "spark.ui.enabled": "false",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.driver.host": "127.0.0.1",
    "spark.sql.artifact.isolation.enabled": "false",  # or generated code looks its classes up over RPC
    "spark.sql.sources.parallelPartitionDiscovery.threshold": "100000",  # or each file is listed by a task
    "spark.hadoop.fs.file.impl": "org.apache.hadoop.fs.RawLocalFileSystem",  # writes no .crc files
}

# Code that only plans a query runs too briefly to repay the JVM's optimising compiler. On small input
# that is nearly all the code, so the compiler is left off; otherwise it waits for hotter code.
# Wide rows are few for their size, and their code cannot wait.
SMALL_INPUT_BYTES = 10_000_000
WIDE_FEATURES = 100
JVM = "-XX:+UseParallelGC -XX:MetaspaceSize=256m"
QUICK_COMPILER = "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=240m"
DELAYED_COMPILER = (
    "-XX:Tier4InvocationThreshold=150000 -XX:Tier4MinInvocationThreshold=20000 "
    "-XX:Tier4CompileThreshold=300000 -XX:Tier4BackEdgeThreshold=600000"
)


@contextmanager
def spark_session(config: Config, log: Path) -> Iterator[SparkSession]:
    """A session whose JVM writes to `log` and has exited when the block ends.

    A session that is already running is borrowed, and left running.
    """
    # Rows leave Spark only as Arrow tables, so its support for pandas plays no part.
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")
    if running := SparkSession.getActiveSession():
        for key, value in FIXED.items():
            running.conf.set(key, value)
        yield running
        return

    require_java()
    if config.spark.master is None:
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")
    settings = _settings(config).items()
    # The user's other settings may hold secrets, so they are set only after the JVM has started.
    public = [pair for pair in settings if re.match(AT_LAUNCH, pair[0]) or pair[0] not in config.spark.conf]
    launch, conf = (SparkConf(loadDefaults=False).setAll(list(pairs)) for pairs in (public, settings))
    with log.open("ab") as output:
        try:
            gateway = launch_gateway(launch, popen_kwargs={"stdout": output, "stderr": output})  # type: ignore[no-untyped-call]
        except RuntimeError:
            raise DiscoError("Spark's JVM did not start. The log has its output.") from None
    try:
        with SparkSession(SparkContext(gateway=gateway, conf=conf)) as spark:
            yield spark
    finally:
        gateway.shutdown()
        gateway.proc.terminate()
        gateway.proc.communicate()
        # PySpark would hand the dead JVM to the next session.
        SparkContext._gateway = SparkContext._jvm = None


def require_java() -> None:
    home = os.environ.get("JAVA_HOME")
    java = shutil.which("java", path=Path(home, "bin") if home else None)
    advice = f"Spark needs Java {OLDEST_JAVA} or newer: install it, and put it on PATH or set JAVA_HOME."
    if java is None:
        raise DiscoError(f"Java was not found {f'under JAVA_HOME ({home})' if home else 'on PATH'}. {advice}")
    answer = subprocess.run([java, "-version"], capture_output=True, text=True, check=False).stderr
    version = re.search(r'version "(?:1\.)?(\d+)', answer)
    if version is None or int(version[1]) < OLDEST_JAVA:
        raise DiscoError(f"{java} is {f'Java {version[1]}' if version else 'not a working Java'}. {advice}")


def _settings(config: Config) -> dict[str, str]:
    if config.spark.master is None:
        cores = os.cpu_count() or 1
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") // 2**20
        compiler = "" if len(config.features) > WIDE_FEATURES else DELAYED_COMPILER
        compiler = QUICK_COMPILER if _input_is_small(config) else compiler
        place = EMBEDDED | {
            "spark.driver.defaultJavaOptions": f"{JVM} {compiler}",
            "spark.driver.memory": f"{min(2048 + 512 * cores, memory // 2)}m",
            "spark.sql.shuffle.partitions": str(8 * cores),
        }
    else:
        place = {"spark.master": config.spark.master}
    chosen = {
        key: str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in config.spark.conf.items()
    }
    return {"spark.app.name": f"disco {config.name}"} | DEFAULTS | place | chosen | FIXED


def _input_is_small(config: Config) -> bool:
    paths = [source.path for source in config.sources]
    if not all(path and Path(path).exists() for path in paths):
        return False
    return bool(sum(file.size for path in paths for file in data_files(str(path))) < SMALL_INPUT_BYTES)
