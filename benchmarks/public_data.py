"""The public experiments, read from the folder that DISCO_DATA names."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from disco.simulate.experiment import Experiment, assemble


def folder() -> Path:
    if "DISCO_DATA" not in os.environ:
        raise SystemExit("Set DISCO_DATA to the folder that holds the public data.")
    return Path(os.environ["DISCO_DATA"])


class Trial(NamedTuple):
    frame: pd.DataFrame
    roles: dict[str, Any]  # for `fit`

    def groups(self, count: int) -> np.ndarray:
        """A random group for each row, which all of a user's rows share."""
        user = pd.factorize(self.frame.get(self.roles.get("user_id"), self.frame.index))[0]
        return np.random.default_rng(0).integers(count, size=len(user))[user]


def trials() -> dict[str, Trial]:
    """The randomised ones."""
    return {
        "Hillstrom": _trial("hillstrom.csv", "segment", "No E-Mail", "visit", "conversion", "spend"),
        "Welfare": _trial("welfare.parquet", "w", 0, "y"),
        "Charitable": _trial("charitable.parquet", "arm", "control", "out_amountgive", "out_gavedum"),
        "Social": _trial("social.parquet", "messages", "Control", "primary2006"),
        "Immigration": _trial(
            "immigration.parquet",
            "LanguageSkills",
            "Fluent English",
            "ChosenImmigrant",
            "contest_no",
            user_id="CaseID",
        ),
    }


def nsw_cps() -> Trial:
    return _trial("nsw_cps.parquet", "treat", 0, "re78")


def _trial(file: str, treatment: str, control: Any, outcome: str, *unused: str, **roles: str) -> Trial:
    frame = (pd.read_csv if file.endswith(".csv") else pd.read_parquet)(folder() / file)
    frame = frame.astype(dict.fromkeys(frame.select_dtypes("category"), "str")).replace(-999, np.nan)
    frame = frame.dropna(subset=outcome, ignore_index=True)
    features = list(frame.columns.drop([treatment, outcome, *unused, *roles.values()]))
    return Trial(
        frame, {"features": features, "treatment": treatment, "control": control, "outcome": outcome, **roles}
    )


def ihdp(replication: int) -> Experiment:
    """Hill (2011), in the files of Louizos et al. (2017)."""
    table = pd.read_csv(folder() / "ihdp" / f"ihdp_npci_{replication}.csv", header=None)
    features = table.iloc[:, 5:].add_prefix("x")
    return assemble(features, [0, 1], table[0].to_numpy(int), table[1].to_numpy(), table[[3, 4]].to_numpy())


def acic(instance: int) -> Experiment:
    """Dorie et al., the ACIC 2016 challenge, in the files of causallib."""
    features = pd.read_csv(folder() / "acic2016" / "x.csv")
    table = pd.read_csv(folder() / "acic2016" / f"zymu_{instance}.csv")
    outcome = np.where(table["z"] == 1, table["y1"], table["y0"])
    return assemble(features, [0, 1], table["z"].to_numpy(), outcome, table[["mu0", "mu1"]].to_numpy())
