"""The RayJob and the Dockerfile, checked for form. Nothing here needs Kubernetes or Docker."""

import gzip
import shlex
import shutil
import subprocess
import sys
import zipfile
from functools import reduce
from importlib.metadata import version
from operator import getitem
from pathlib import Path

import pytest
import yaml
from jsonschema import Draft4Validator

pytestmark = pytest.mark.cluster

CHECKOUT = Path(__file__).parents[2]
INFRA = CHECKOUT / "infra"
WORKERS = ("spec", "rayClusterSpec", "workerGroupSpecs", 0)
WORKER = (*WORKERS, "template", "spec", "containers", 0)


def closed(schema: dict) -> dict:
    """Refuses unknown fields, as Kubernetes does. JSON Schema by itself lets them pass."""
    schema = dict(schema)
    if "properties" in schema:
        schema["properties"] = {name: closed(field) for name, field in schema["properties"].items()}
        schema.setdefault("additionalProperties", False)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = closed(schema[key])
    return schema


@pytest.fixture(scope="module")
def faults_in(public_data):
    with gzip.open(public_data / "ray.io_rayjobs.yaml.gz") as file:
        definition = yaml.safe_load(file)["spec"]
    [served] = (entry for entry in definition["versions"] if entry["name"] == "v1")
    schema = served["schema"]["openAPIV3Schema"]
    # The definition leaves these to the API server.
    metadata = {"name": {"type": "string"}, "generateName": {"type": "string"}}
    schema["properties"] |= {
        "apiVersion": {"enum": [f"{definition['group']}/v1"]},
        "kind": {"enum": [definition["names"]["kind"]]},
        "metadata": {"type": "object", "properties": metadata},
    }
    validator = Draft4Validator(closed(schema))
    return lambda manifest: [fault.message for fault in validator.iter_errors(manifest)]


@pytest.fixture
def rayjob() -> dict:
    return yaml.safe_load((INFRA / "rayjob.yaml").read_text())


def test_the_rayjob_passes_kuberays_schema(faults_in, rayjob):
    assert faults_in(rayjob) == []


@pytest.mark.parametrize("place", [(), ("metadata",), ("spec",), WORKERS, WORKER, (*WORKER, "resources")])
def test_an_unknown_field_is_refused_at_any_depth(faults_in, rayjob, place):
    reduce(getitem, place, rayjob)["replica"] = 1
    [fault] = faults_in(rayjob)
    assert "'replica' was unexpected" in fault


def test_a_value_of_the_wrong_type_is_refused(faults_in, rayjob):
    reduce(getitem, WORKERS, rayjob)["replicas"] = "two"
    assert faults_in(rayjob) == ["'two' is not of type 'integer'"]


def test_the_workers_have_gpus_and_every_pod_sees_the_config(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    assert reduce(getitem, WORKER, rayjob)["resources"]["limits"]["nvidia.com/gpu"] >= 1
    *command, config = shlex.split(rayjob["spec"]["entrypoint"])
    assert command == ["disco", "run"]
    for group in (cluster["headGroupSpec"], *cluster["workerGroupSpecs"]):
        pod = group["template"]["spec"]
        [mount] = pod["containers"][0]["volumeMounts"]
        assert Path(config).is_relative_to(mount["mountPath"])
        assert mount["name"] in {volume["name"] for volume in pod["volumes"]}


def test_every_pod_has_the_image_and_its_pull_secret(rayjob):
    cluster = rayjob["spec"]["rayClusterSpec"]
    groups = cluster["headGroupSpec"], *cluster["workerGroupSpecs"]
    for pod in (rayjob["spec"]["submitterPodTemplate"], *(group["template"] for group in groups)):
        assert pod["spec"]["imagePullSecrets"] == [{"name": "disco-registry"}]
        assert pod["spec"]["containers"][0]["image"] == reduce(getitem, WORKER, rayjob)["image"]


def test_the_rayjob_names_the_versions_that_the_image_holds(rayjob):
    pins = (INFRA / "constraints.txt").read_text().splitlines()
    assert f"ray=={rayjob['spec']['rayClusterSpec']['rayVersion']}" in pins
    assert reduce(getitem, WORKER, rayjob)["image"] == f"discomodel:{version('discomodel')}"


def test_what_the_dockerfile_copies_builds_the_whole_package(tmp_path):
    lines = (INFRA / "Dockerfile").read_text().splitlines()
    let_through = (INFRA / "Dockerfile.dockerignore").read_text().splitlines()
    for *sources, target in (line.split()[1:] for line in lines if line.startswith("COPY ")):
        for source in sources:
            assert f"!{source}" in let_through
            copy = shutil.copytree if (CHECKOUT / source).is_dir() else shutil.copy
            copy(CHECKOUT / source, tmp_path / target)

    subprocess.run([sys.executable, "-m", "pip", "wheel", "--no-deps", "."], cwd=tmp_path, check=True)

    [wheel] = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as archive:
        packages = {name.split("/")[0] for name in archive.namelist()}
        metadata = archive.read(f"discomodel-{version('discomodel')}.dist-info/METADATA").decode()
    assert {"disco", "disco_jobs", "disco_validation", "disco_pipelines"} <= packages
    assert "Provides-Extra: cluster" in metadata
