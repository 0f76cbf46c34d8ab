"""The public experiments, read from the folder that DISCO_DATA names."""

import os
from pathlib import Path

import numpy as np
import pandas as pd

from disco.simulate.experiment import Experiment, assemble


def folder() -> Path:
    if "DISCO_DATA" not in os.environ:
        raise SystemExit("Set DISCO_DATA to the folder that holds the public data.")
    return Path(os.environ["DISCO_DATA"])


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
