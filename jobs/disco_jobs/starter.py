"""A commented config to start from, written from a table's first rows."""

import json
import re
from pathlib import PurePosixPath

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from disco.columns import PREFIX, suffix
from disco.errors import DataError
from disco.labels import label_of
from disco_jobs.dialect import sniff
from disco_jobs.files import data_files, file_system, is_parquet

FIRST_ROWS = 2_000
FEW_VALUES = 6
USUAL_NAMES = {
    "user_id": r"((user|customer|member|account|client)_?id|user|uid|id)",
    "time": r"(time|timestamp|date|day|as_of|(assigned|exposed|sent)_(at|on|date|time))",
    "propensity": r"(propensity(_score)?|p|prob|probability)",
    "treatment": r"(treatment|treated|arm|variant|coupon|offer)",
    "outcome": r"(outcome|y|converted|retained)",
}
USUAL_CONTROLS = r"(control|none|no(_.*)?|holdout|0|false)"


def starter_config(table: str) -> str:
    """Fills in what the column names make plain, and leaves the rest blank."""
    rows = _first_rows(table)
    names = list(rows.columns)
    roles = {role: _only_match(pattern, names) for role, pattern in USUAL_NAMES.items()}
    values = {name: sorted({label_of(value) for value in rows[name].dropna()}) for name in names}
    few = [name for name in names if 1 < len(values[name]) <= FEW_VALUES and name not in roles.values()]
    treatment = roles["treatment"]
    control = _only_match(USUAL_CONTROLS, values[treatment]) if treatment else None
    lines = [
        "# Fill in each blank, then: disco run THIS_FILE. Paths start at this file's folder.",
        f"name = {_text(suffix(PurePosixPath(table).name.partition('.')[0]) or 'uplift')}",
        'output = "out"',
        "",
        "# Keep only what is known before the offer: delete the treatment and every outcome.",
        "features = [",
        *(
            f"    {_text(name)},  # {_examples(values[name])}"
            for name in names
            if name not in roles.values() and not name.startswith((PREFIX, "__index_level_"))
        ),
        "]",
        "categorical = []  # numbers that are labels, such as postcodes",
        "",
        "[exposures]  # a row for each offer made, control included",
        f"path = {_text(table)}",
        f"treatment = {_text(treatment)}  # the column that holds the arm",
        *([] if treatment else [f"#   {_text(name)} holds {_examples(values[name])}" for name in few[:20]]),
        f"control = {_text(control)}  # the arm that got no offer",
        f"outcome = {_text(roles['outcome'])}  # the column to raise: 0 or 1, or an amount",
        _optional("user_id", roles, "without it, each row is a user"),
        _optional("time", roles, "when the offer was made"),
        _optional("propensity", roles, "the logged probability of the arm received"),
        "# outcome_window_days = 7  # younger rows have no outcome yet",
        "",
        "# [users]  # the features and the users to score, if they are in a table of their own",
        '# path = "users.parquet"',
        '# time = "snapshot_at"',
        "",
        "# [budget]",
        "# total = 50000",
        "# cost = { small = 2, large = 5 }",
    ]
    return "\n".join(lines) + "\n"


def _first_rows(table: str) -> pd.DataFrame:
    """The columns that could be features or have a role: numbers, labels and times."""
    system, _ = file_system(table)
    files = data_files(table)
    if not files:
        raise DataError(f"{table} is empty.")
    if not is_parquet(system, files[0]):
        dialect = sniff(system, files[0])
        cells = [dict(zip(dialect.header, row, strict=False)) for row in dialect.first_rows[:FIRST_ROWS]]
        names = [name for name in dict.fromkeys(dialect.header) if name]
        return pd.DataFrame(cells, columns=names).replace("", None)
    try:
        with pq.ParquetFile(files[0].path, filesystem=system) as file:
            first = next(file.iter_batches(FIRST_ROWS), file.schema_arrow.empty_table())
    except (pa.ArrowException, OSError) as error:
        raise DataError(f"{files[0].path} cannot be read as Parquet: {error}") from None
    usable = [
        field.name
        for field in first.schema
        if not pa.types.is_nested(field.type)
        and (not pa.types.is_temporal(field.type) or _only_match(USUAL_NAMES["time"], [field.name]))
    ]
    rows: pd.DataFrame = first.select(usable).to_pandas(ignore_metadata=True)
    return rows


def _only_match(pattern: str, names: list[str]) -> str | None:
    matches = [name for name in names if re.fullmatch(pattern, suffix(name))]
    return matches[0] if len(matches) == 1 else None


def _optional(role: str, roles: dict[str, str | None], meaning: str) -> str:
    return f"{'' if roles[role] else '# '}{role} = {_text(roles[role])}  # {meaning}"


def _examples(values: list[str]) -> str:
    shown = values if len(values) <= FEW_VALUES else values[:2]
    return ", ".join(_text(value[:24]) for value in shown) + (", ..." if shown != values else "")


def _text(value: str | None) -> str:
    """A TOML string. JSON's escapes are TOML's too, but JSON leaves DEL bare."""
    return json.dumps(value or "", ensure_ascii=False).replace("\x7f", "\\u007f")
