"""The commands that run no stage: status, rollback and ui."""

import os
import shutil
import sys
from pathlib import Path

from disco.config import Config
from disco.errors import DiscoError
from disco_pipelines.cli.summary import summary
from disco_pipelines.night import publishing
from disco_pipelines.night.context import today
from disco_pipelines.night.ownership import check_owner, owned
from disco_pipelines.night.status import read_status
from disco_pipelines.redaction import redact
from disco_pipelines.registry import embedded
from disco_pipelines.registry.tracking import tracking_uri
from disco_pipelines.registry.versions import Registry, Version

NEARLY_FULL = 2**20  # bytes free
ENDINGS = {
    "running": "is running.",
    "interrupted": "was interrupted. Run it again to resume.",
    "succeeded": "succeeded.",
    "failed": "failed.",
}


def _has_registry(config: Config) -> bool:
    """Connecting would create an embedded one."""
    return bool(config.mlflow.tracking_uri) or (Path(config.output) / embedded.DATABASE).exists()


def _hold_note(version: Version) -> str:
    hold = version.safety.hold if version.safety else None
    return f" It is on hold since {hold.since}. {hold.reason}" if hold else ""


def describe_status(config: Config) -> str:
    check_owner(config)
    output = Path(config.output)
    status, published = read_status(output), publishing.latest(output)
    champion = Registry(config).champion() if _has_registry(config) else None
    last = status and f"`disco {status.command}` for {status.as_of} {ENDINGS[status.state]} {status.message}"
    lines = [
        last or f"Nothing has run in {output}.",
        f"The champion is version {champion.number}, from {champion.as_of}.{_hold_note(champion)}"
        if champion
        else "No champion.",
        f"\nPublished for {summary(published, output)}" if published else "Nothing is published.",
    ]
    if published and not publishing.is_whole(output, published):
        lines.append("\nThose files have been deleted. Run the night again to replace them.")
    if output.exists() and shutil.disk_usage(output).free < NEARLY_FULL:
        lines.insert(0, f"The disk is full: there is no room in {output}.")
    return "\n".join(line.rstrip() for line in lines)


def roll_back(config: Config) -> str:
    if not _has_registry(config):
        raise DiscoError(f"Nothing has run in {config.output}.")
    with owned(config):
        replaced, restored = Registry(config).roll_back(today())
    return (
        f"Version {restored.number} is the champion again, in place of version {replaced.number}."
        f"{_hold_note(restored)}\n"
        "The published scores are unchanged. To replace them, run the night again."
    )


def serve_ui(config: Config, port: int) -> None:
    uri = tracking_uri(config)
    if uri.startswith("http"):
        print(f"This config uses an MLflow server. Open {redact(uri)}")
        return
    if not _has_registry(config):
        raise DiscoError(f"Nothing has run in {config.output}.")
    embedded.follow_move(Path(config.output))
    print(f"Open http://127.0.0.1:{port} (Ctrl-C stops it)", flush=True)
    # Through the environment, because other users of the machine can read a command line.
    settings = {"MLFLOW_BACKEND_STORE_URI": uri, "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    arguments = ["-m", "mlflow", "ui", "--host", "127.0.0.1", "--port", str(port), "--workers", "1"]
    os.execve(sys.executable, [sys.executable, *arguments], os.environ | settings)
