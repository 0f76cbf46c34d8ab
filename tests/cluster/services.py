"""Ray, Spark, PostgreSQL and MLflow as services, on loopback, for as long as a `with` block lasts."""

import json
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib.resources import files
from pathlib import Path
from tempfile import TemporaryDirectory
from urllib.request import ProxyHandler, build_opener

import psutil
import requests

from disco_pipelines.engines import EMBEDDED_RAY, EVERYWHERE

HOST = "127.0.0.1"
BIN = Path(sys.executable).parent
PATIENCE_SECONDS = 300
ACCOUNT = "growth"


class Cluster:
    def __init__(self, folder: Path, postgres_programs: Path) -> None:
        self.folder, self.postgres_programs = folder, postgres_programs
        self.services: dict[str, subprocess.Popen] = {}
        self.mlflow_password, self.admin_password, self.database_password = map(secrets.token_hex, [12] * 3)
        self.ray_port, self.spark_port, self.spark_pages_port, self.database_port, self.mlflow_port = (
            free_ports(5)
        )
        # Ray asks the clouds' metadata addresses where it runs, unless it finds this file in HOME.
        (folder / "ray_bootstrap_config.yaml").write_text("{}")
        # What every node has, the one that runs `disco` included.
        self.environment = os.environ | EVERYWHERE | EMBEDDED_RAY
        self.environment |= {
            "HOME": str(folder),
            "RAY_USAGE_STATS_REPORT_URL": "",  # or the head reports to Ray's makers that reports are off
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "SPARK_LOCAL_IP": HOST,
            "SPARK_LOCAL_HOSTNAME": HOST,
            "no_proxy": HOST,
        }

    @property
    def ray_address(self) -> str:
        return f"{HOST}:{self.ray_port}"

    @property
    def spark_master(self) -> str:
        return f"spark://{HOST}:{self.spark_port}"

    @property
    def tracking_uri(self) -> str:
        """That of an ordinary account, which starts with no permissions."""
        return f"http://{ACCOUNT}:{self.mlflow_password}@{HOST}:{self.mlflow_port}"

    @property
    def database_uri(self) -> str:
        return f"postgresql://mlflow:{self.database_password}@{HOST}:{self.database_port}/postgres"

    def start(self) -> None:
        self._start_postgres()
        self._start_mlflow()
        self._start("ray", sys.executable, "-P", Path(__file__).with_name("ray_nodes.py"), self.ray_port)
        self._start_spark()
        self._wait_for("Ray", lambda: "Both nodes are up." in self.log("ray"))
        self._wait_for("Spark's worker", lambda: self.spark_state()["aliveworkers"] == 1)
        self._wait_for("MLflow", lambda: fetch(self.mlflow_port, "health"))
        self.as_admin("users/create", username=ACCOUNT, password=self.mlflow_password)

    def as_admin(self, route: str, **fields: str) -> None:
        with requests.Session() as session:
            session.trust_env, session.auth = False, ("admin", self.admin_password)
            url = f"http://{HOST}:{self.mlflow_port}/api/2.0/mlflow/{route}"
            session.post(url, json=fields, timeout=30).raise_for_status()

    def _start_postgres(self) -> None:
        data, password = self.folder / "postgres", self.folder / "database-password"
        data.mkdir()
        password.write_text(self.database_password)
        account = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root
            account = {"user": "nobody"}
            self.folder.chmod(0o711)
            for path in (data, password):
                shutil.chown(path, "nobody")
        initdb, postgres = self.postgres_programs / "initdb", self.postgres_programs / "postgres"
        options = ["--username=mlflow", f"--pwfile={password}", "--auth=scram-sha-256", "--encoding=UTF8"]
        self.output_of(initdb, *options, "--no-locale", "--no-sync", data, **account)
        self._start(
            "postgres", postgres, "-D", data, "-h", HOST, "-p", self.database_port, "-k", "", **account
        )
        self._wait_for("PostgreSQL", lambda: self.query("select 1"))

    def _start_mlflow(self) -> None:
        """With passwords required, so that a night can only succeed by sending the one in its URI."""
        accounts = self.folder / "accounts.ini"
        accounts.write_text(
            "[mlflow]\ndefault_permission = NO_PERMISSIONS\nadmin_username = admin\n"
            f"database_uri = sqlite:///{self.folder}/accounts.db\nauth_cache_ttl_seconds = 600\n"
        )
        self._start(
            "mlflow",
            BIN / "mlflow",
            "server",
            "--app-name=basic-auth",
            f"--backend-store-uri={self.database_uri}",
            f"--artifacts-destination={self.folder / 'artifacts'}",
            f"--host={HOST}",
            f"--port={self.mlflow_port}",
            "--workers=1",
            variables={
                "MLFLOW_AUTH_CONFIG_PATH": str(accounts),
                "MLFLOW_AUTH_ADMIN_PASSWORD": self.admin_password,
                "MLFLOW_FLASK_SERVER_SECRET_KEY": secrets.token_hex(16),
                "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
            },
        )

    def _start_spark(self) -> None:
        home = Path(str(files("pyspark")))
        variables = {
            "SPARK_HOME": str(home),
            "SPARK_LOCAL_DIRS": str(self.folder),
            "SPARK_DAEMON_JAVA_OPTS": "-XX:TieredStopAtLevel=1 -Dspark.master.rest.enabled=false",
        }

        def start(role: str, *options: object) -> None:
            program = home / "bin" / "spark-class", f"org.apache.spark.deploy.{role}.{role.title()}"
            self._start(f"spark-{role}", *program, "--host", HOST, *options, variables=variables)

        start("master", "--port", self.spark_port, "--webui-port", self.spark_pages_port)
        self._wait_for("Spark's master", self.spark_state)
        size = "--cores", 2, "--memory", "2g"
        start("worker", *size, "--webui-port", 0, "--work-dir", self.folder / "executors", self.spark_master)

    def _start(self, name: str, *command: object, variables: dict[str, str] | None = None, **account) -> None:
        with (self.folder / f"{name}.log").open("wb") as log:
            self.services[name] = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd=self.folder,
                env=self.environment | (variables or {}),
                **account,
            )

    def _wait_for(self, what: str, ready: Callable[[], object]) -> None:
        def is_up() -> object:
            for name, service in self.services.items():
                if service.poll() is not None:
                    raise RuntimeError(f"{name} has exited:\n{self.log(name)}")
            return ready()

        try:
            wait_until(is_up)
        except TimeoutError:
            logs = "\n".join(f"--- {name}\n{self.log(name)[-2000:]}" for name in self.services)
            raise TimeoutError(f"{what} did not start.\n{logs}") from None

    def stop(self) -> None:
        processes = [process for name in self.services for process in self.processes(name)]
        for service in self.services.values():
            service.terminate()
        for straggler in psutil.wait_procs(processes, timeout=5)[1]:
            with suppress(psutil.NoSuchProcess):
                straggler.kill()
        for service in self.services.values():
            service.wait()

    def processes(self, name: str) -> list[psutil.Process]:
        if self.services[name].poll() is not None:
            return []
        service = psutil.Process(self.services[name].pid)
        return [service, *service.children(recursive=True)]

    def log(self, name: str) -> str:
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def output_of(self, *command: object, **account) -> str:
        done = subprocess.run(
            list(map(str, command)),
            capture_output=True,
            text=True,
            cwd=self.folder,
            env=self.environment,
            timeout=PATIENCE_SECONDS,
            check=False,
            **account,
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    def disco(self, *arguments: object, expect: int = 0, **variables: str) -> str:
        """Runs the command on the head's host, and returns everything that it printed."""
        done = subprocess.run(
            [BIN / "disco", *map(str, arguments)],
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            env=self.environment | variables,
            timeout=900,
            check=False,
        )
        assert done.returncode == expect, done.stdout
        return done.stdout

    def query(self, sql: str) -> list[str]:
        return self.output_of(self.postgres_programs / "psql", "-XAtc", sql, self.database_uri).splitlines()

    def database_dump(self) -> str:
        return self.output_of(self.postgres_programs / "pg_dump", self.database_uri)

    def spark_state(self) -> dict:
        return json.loads(fetch(self.spark_pages_port, "json/"))

    def ray_actors(self) -> list[dict]:
        """Every actor that has run, by the head's own records."""
        script = (
            "import json, sys, ray; ray.init(sys.argv[1]);"
            "print(json.dumps(list(ray._private.state.actors().values()), default=str))"
        )
        return json.loads(self.output_of(sys.executable, "-c", script, self.ray_address).splitlines()[-1])


@contextmanager
def running_cluster(postgres_programs: Path) -> Iterator[Cluster]:
    # Ray's sockets live here, and their paths must stay short, so TMPDIR will not do.
    with TemporaryDirectory(prefix="disco", dir="/tmp", ignore_cleanup_errors=True) as folder:
        cluster = Cluster(Path(folder), postgres_programs)
        try:
            cluster.start()
            yield cluster
        finally:
            cluster.stop()


def wait_until(ready: Callable[[], object]) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(OSError, ValueError, AssertionError):
            if ready():
                return
        time.sleep(0.5)
    raise TimeoutError


def free_ports(count: int) -> list[int]:
    holders = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [holder.getsockname()[1] for holder in holders]
    for holder in holders:
        holder.close()
    return ports


def fetch(port: int, path: str) -> bytes:
    with build_opener(ProxyHandler({})).open(f"http://{HOST}:{port}/{path}", timeout=30) as answer:
        return answer.read()
