"""The `disco` command. Imports are late, so that `--help` and a wrong config are answered at once."""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from disco.errors import DiscoError
from disco_pipelines.stages.table import TABLE, Stage

if TYPE_CHECKING:
    from disco.config import Config

app = typer.Typer(
    help="Decide each night who gets which subsidy, from logs of who got what.",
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
Force = Annotated[bool, typer.Option("--force", help="Promote even a rejected challenger.")]


def _load(file: Path) -> Config:
    from disco.config import load_config
    from disco_pipelines.engines import quiet_engines

    config = load_config(file)
    quiet_engines(config.ray)
    return config


def _run(command: str, file: Path, as_of: datetime | None, **options: bool) -> None:
    config = _load(file)
    from disco_pipelines.cli.night_commands import run_command

    run_command(config, (as_of or datetime.now(UTC)).date(), command, **options)


@app.command()
def demo(
    output: Annotated[Path, typer.Option(metavar="DIR", help="Where everything goes.")] = Path("disco-demo"),
) -> None:
    """Simulate a subsidy platform and run two nights on it, a week apart."""
    from disco_pipelines.cli.demo import WEEK, WEEKS, published_list, write_demo

    now = datetime.now(UTC)
    config = write_demo(output, now.date(), weeks=WEEKS)
    print(f"Simulated a subsidy platform. Its tables and config are in {config.parent}", flush=True)
    if not published_list(output, now.date() - WEEK):
        print("\nThe first night, a week ago:", flush=True)
        _run("run", config, now - WEEK)
        write_demo(output, now.date(), weeks=WEEKS)
        print("\nThat list was sent, and its outcomes were logged. Tonight:", flush=True)
    _run("run", config, now)
    print("\nThe ledger, from `disco history`:\n")
    history(config)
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
    _run("run", config, as_of)


def _add_stage_command(stage: Stage) -> None:
    def command(config: ConfigFile, as_of: AsOf = None, same_input: SameInput = False) -> None:
        _run(stage.name, config, as_of, same_input=same_input)

    def promote(
        config: ConfigFile, as_of: AsOf = None, same_input: SameInput = False, force: Force = False
    ) -> None:
        # What is forced through must be the model that was judged, not one trained on newer input.
        _run(stage.name, config, as_of, same_input=same_input or force, force=force)

    panel = "Stages (each runs the earlier ones that it needs)"
    app.command(stage.name, help=stage.help, rich_help_panel=panel)(
        promote if stage.name == "promote" else command
    )


for stage in TABLE:
    _add_stage_command(stage)


@app.command()
def status(config: ConfigFile) -> None:
    """Show how the last command ended, the champion, and what is published."""
    settings = _load(config)
    from disco_pipelines.cli.administration import describe_status

    print(describe_status(settings))


@app.command()
def history(config: ConfigFile) -> None:
    """Show what each list was promised to gain and cost, beside what was measured."""
    settings = _load(config)
    from disco_pipelines.cli.history import describe_history

    print(describe_history(settings))


@app.command()
def plan(
    config: ConfigFile,
    total: Annotated[float, typer.Option(metavar="N", help="The budget to try.")],
    as_of: Annotated[
        datetime | None,
        typer.Option(
            formats=["%Y-%m-%d"], metavar="DATE", help="The night.", show_default="the last published"
        ),
    ] = None,
) -> None:
    """Show what another total would buy. It publishes nothing."""
    settings = _load(config)
    from disco_pipelines.cli.plan import describe_plan

    print(describe_plan(settings, total, as_of.date() if as_of else None))


@app.command("explain")
def explain_user(
    config: ConfigFile, user_id: Annotated[str, typer.Argument(metavar="USER_ID", help="As in the scores.")]
) -> None:
    """Show why a user got their arm on the last published night."""
    settings = _load(config)
    from disco_pipelines.cli.explain import describe_user

    print(describe_user(settings, user_id))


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
