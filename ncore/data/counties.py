"""The graph of US counties and their borders, built from public tables."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ncore.data.parsers import GraphArguments

_CLASSES = ("Republican", "Democratic")
# For each file, the selected columns and their feature names. All values are for 2016.
_COLUMNS = {
    "income.csv": {"MedianIncome2016": "median household income ($)"},
    "education.csv": {"BachelorRate2016": "adults with a bachelor's degree (%)"},
    "unemployment.csv": {"Unemployment_rate_2016": "unemployment (%)"},
    "population.csv": {
        "POP_ESTIMATE_2016": "population",
        "R_birth_2016": "births per 1,000",
        "R_death_2016": "deaths per 1,000",
        "R_NET_MIG_2016": "net migration per 1,000",
    },
}


def parse_counties(files: Sequence[Path]) -> GraphArguments:
    """Parse the counties that appear in every table. A node id is the county's five-digit FIPS code."""
    paths = {file.name: file for file in files}
    tables = {
        name: pd.read_csv(paths[name], index_col=0, thousands=",", skipinitialspace=True)
        for name in ("election.csv", *_COLUMNS)
    }
    selected = [tables[name][list(names)].rename(columns=names) for name, names in _COLUMNS.items()]
    features = pd.concat(selected, axis=1, join="inner").sort_index()
    features = features[features.index.isin(tables["election.csv"].index)]
    votes, locations = (tables[name].loc[features.index] for name in ("election.csv", "population.csv"))

    # A county's code appears only in the first row of its list of neighbours.
    borders = pd.read_csv(paths["adjacency.txt"], sep="\t", header=None, encoding="latin-1")
    edges = np.column_stack([features.index.get_indexer(codes) for codes in (borders[1].ffill(), borders[3])])
    centres = pd.read_csv(paths["centers.csv"], index_col="fips").reindex(features.index)
    return {
        "coordinates": centres[["clon10", "clat10"]].to_numpy(np.float32),
        "edges": edges[(edges >= 0).all(axis=1)],
        "features": features,
        "labels": (votes["dem_2016"] > votes["gop_2016"]).to_numpy(),
        "classes": _CLASSES,
        "ids": [f"{code:05}" for code in features.index],
        "titles": locations["Area_Name"] + ", " + locations["State"],
    }
