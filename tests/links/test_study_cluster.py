import pandas as pd

from ncore.links.study.plan import StudyPlan
from ncore.links.study.runner import run_study


def test_a_dask_cluster_gives_the_local_trials(cluster, make_clustered_graph, tmp_path):
    plan = StudyPlan(bases=1, seeds=1, comparison=2, steps=3, graphs=("a", "b"))
    graphs = {name: make_clustered_graph(60, seed=seed) for seed, name in enumerate(plan.graphs)}
    remote = run_study(plan, graphs, tmp_path / "remote.sqlite", scheduler=cluster.address)
    local = run_study(plan, graphs, tmp_path / "local.sqlite")
    pd.testing.assert_frame_equal(remote.trials.drop(columns="seconds"), local.trials.drop(columns="seconds"))
