"""Evaluations on a Dask cluster."""

import json
import socket

import psutil
import pytest

from ncore import InputError, cli
from ncore.data.generate import planted_graph
from ncore.evaluation import evaluate
from ncore.runtime import executor


@pytest.mark.slow
def test_a_cluster_gives_the_local_results_though_a_worker_is_killed_midway(cluster, capsys, monkeypatch):
    for process in (cluster.scheduler, *cluster.workers):
        connections = psutil.Process(process.pid).net_connections()
        assert {connection.laddr.ip for connection in connections if connection.status == "LISTEN"} == {
            "127.0.0.1"
        }

    def run_evaluate_command(*arguments):
        with pytest.raises(SystemExit, match="0"):
            cli.main(
                ["evaluate", "karate", "marketplace", "--splits", "0-2", "--no-refiner", "--json", *arguments]
            )
        return json.loads(capsys.readouterr().out)

    assert run_evaluate_command("--scheduler", cluster.address) == run_evaluate_command()

    def kill_a_busy_worker(fraction, step):
        busy = [address for address, tasks in cluster.client.processing().items() if tasks]
        if fraction > 0 and busy and not killed:
            name = cluster.client.scheduler_info()["workers"][busy[0]]["name"]
            cluster.workers[int(name)].kill()
            killed.append(fraction)

    graph, killed = planted_graph(nodes=300, interaction=1.0), []
    remote = evaluate(graph, splits=range(6), scheduler=cluster.address, progress=kill_a_busy_worker)
    assert len(killed) == 1 and len(cluster.client.nthreads()) == 1
    assert repr(remote) == repr(evaluate(graph, splits=range(6)))

    with monkeypatch.context() as patch, pytest.raises(InputError, match="another version"):
        patch.setattr(executor, "hash_source", lambda: "older")
        evaluate(graph, scheduler=cluster.address)

    with pytest.raises(InputError, match="stopped answering"):
        evaluate(graph, scheduler=cluster.address, progress=lambda *_: cluster.scheduler.kill())


def test_an_unreachable_scheduler_is_reported(monkeypatch):
    pytest.importorskip("distributed", reason="Dask is not installed")
    monkeypatch.setattr(executor, "CONNECT_TIMEOUT_SECONDS", 1)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(InputError, match="No Dask scheduler answers"):
            list(executor.run_tasks(max, [1], scheduler=address))
