"""The `disco` command. Imports are late, so that `--help` and a wrong config are answered at once."""

import sys
from datetime import UTC, date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from disco.errors import DiscoError

if TYPE_CHECKING:
    from disco.config import Config

app = typer.Typer(
    help="Decide each night who gets which subsidy, from randomised logs of who got what.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

ConfigFile = Annotated[Path, typer.Argument(metavar="CONFIG", help="The TOML config file.")]
AsOf = Annotated[
    datetime | None,
    typer.Option(formats=["%Y-%m-%d"], metavar="DATE", help="The night to run.", show_default="today in UTC"),
]
SameInput = Annotated[
    bool,
    typer.Option(
        "--same-input", help="Keep to the tables that this night has prepared, even if the input changed."
    ),
]
STAGES = "Stages (each runs the earlier ones that it needs)"


def _load(file: Path) -> "Config":
    from disco.config import load_config
    from disco_pipelines.engines import quiet_engines

    config = load_config(file)
    quiet_engines(config.ray)
    return config


def _day(as_of: datetime | None) -> date:
    return (as_of or datetime.now(UTC)).date()


def _publish(file: Path, as_of: datetime | None, command: str, same_input: bool = False) -> None:
    config = _load(file)
    from disco_pipelines.cli.summary import summary
    from disco_pipelines.night import commands

    try:
        with commands.open_night(config, _day(as_of), command, same_input) as night:
            manifest = commands.run(night) if command == "run" else commands.publish(night)
    except commands.PublishedWithErrors as error:
        print(f"\n{summary(error.manifest, Path(config.output))}\n", flush=True)
        raise
    print(f"\n{summary(manifest, Path(config.output))}")


def _stage(name: str, file: Path, as_of: datetime | None, same_input: bool, **options: bool) -> None:
    config = _load(file)
    from disco_pipelines.night import commands

    with commands.open_night(config, _day(as_of), name, same_input) as night:
        commands.STAGES[name](night, **options)
    if name not in night.display.shown:
        print(f"{name}: nothing to do for {night.as_of}.")


def _add_stage(name: str, description: str) -> None:
    @app.command(name, help=description, rich_help_panel=STAGES)
    def command(config: ConfigFile, as_of: AsOf = None, same_input: SameInput = False) -> None:
        _stage(name, config, as_of, same_input)


@app.command()
def demo(
    output: Annotated[Path, typer.Option(metavar="DIR", help="Where everything goes.")] = Path("disco-demo"),
) -> None:
    """Simulate a subsidy platform and run the whole pipeline on it."""
    from disco_pipelines.cli.demo import write_demo

    config = write_demo(output, _day(None))
    print(f"Simulated a subsidy platform. Its tables and config are in {config.parent}", flush=True)
    _publish(config, None, "run")
    print(f"\nTo run on your own tables, copy {config}")


@app.command()
def init(
    tables: Annotated[
        list[str], typer.Argument(help="Your exposures, and users and events if you have them, in any order.")
    ],
) -> None:
    """Print a commented starter config for your Parquet or CSV tables."""
    from disco_jobs.starter.template import starter_config

    print(starter_config(*tables))


@app.command()
def run(config: ConfigFile, as_of: AsOf = None) -> None:
    """Run every stage of a night, resuming after a crash."""
    _publish(config, as_of, "run")


_add_stage("prepare", "Join and split the tables, on Spark.")
_add_stage("validate", "Check the prepared tables, with Great Expectations.")
_add_stage("train", "Train and register a challenger, on Ray Train.")
_add_stage("evaluate", "Measure the challenger and the champion on held-out users.")


@app.command(rich_help_panel=STAGES)
def promote(
    config: ConfigFile,
    as_of: AsOf = None,
    same_input: SameInput = False,
    force: Annotated[bool, typer.Option("--force", help="Override the gate, and record that.")] = False,
) -> None:
    """Make the challenger the champion, if it has earned that."""
    # What is forced through must be the model that was judged, not one trained on newer input.
    _stage("promote", config, as_of, same_input or force, force=force)


_add_stage("score", "Score every user with the champion, on Ray Data.")
_add_stage("allocate", "Give each user an arm, within the budget.")


@app.command(rich_help_panel=STAGES)
def publish(config: ConfigFile, as_of: AsOf = None, same_input: SameInput = False) -> None:
    """Publish the tables and the report, and point latest.json at them."""
    _publish(config, as_of, "publish", same_input)


@app.command()
def status(config: ConfigFile) -> None:
    """Show how the last command ended, the champion, and what is published."""
    settings = _load(config)
    from disco_pipelines.cli.administration import describe_status

    print(describe_status(settings))


@app.command()
def rollback(config: ConfigFile) -> None:
    """Restore the previous champion."""
    settings = _load(config)
    from disco_pipelines.cli.administration import roll_back

    print(roll_back(settings))


@app.command()
def ui(config: ConfigFile, port: Annotated[int, typer.Option(min=1, max=65535)] = 5000) -> None:
    """Open MLflow's pages on this machine."""
    settings = _load(config)
    from disco_pipelines.cli.administration import serve_ui

    serve_ui(settings, port)


def main() -> None:
    try:
        app()
    except Exception as error:
        from disco_pipelines.night.status import explain

        print(f"Error: {explain(error)}", file=sys.stderr)
        sys.exit(error.exit_code if isinstance(error, DiscoError) else 1)
