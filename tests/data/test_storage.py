import json
import zipfile
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from ncore import Graph, InputError, Split, fit
from ncore.core.features import FeatureKind, Features
from ncore.core.graph import GraphMetadata
from ncore.core.provenance import Provenance
from ncore.core.relations import Relation
from ncore.data import storage
from ncore.data.storage import open_graph, save_graph


def build_full_graph(directed=True):
    values = [[0.5, 1.5, 19000, 1, 0], [-1, np.nan, 0, 0, 2], [np.nan, 0, -3, 1, 0], [0, -2, np.nan, 0, 1]]
    graph = Graph.from_arrays(
        [[0, 1], [1, 0], [2, 1]],
        Features.from_matrix(values, 4, ["vector 0", "größe", "=joined", "a\nb", "word"], list(FeatureKind)),
        [1, 0, -1, 1],
        directed=directed,
        weights=[0.5, 2, 3],
        ids=["007", "NA", "", "名前\0"],
        titles=["same", "same", "<b>", ""],
        classes=["no", "yes", "never seen"],
        splits=[Split([0], [1], [3]), Split([1, 3], [], [])],
        about=GraphMetadata("mine", "Four nodes.", "Made up", generated=True, metric="macro_f1"),
    )
    amounts = Features.from_matrix([[-3], [np.nan]], 2, ["amount = big"], columns=["amount = big"])
    pays = Relation("pays", np.int32([[0, 1], [1, 0]]), directed, amounts, np.float32([0.5, 2]))
    return replace(
        graph,
        relations=(pays, Relation("knows", np.int32([[2, 1]]), False, Features.from_matrix(None, 1))),
        kinds=("firm", "shop"),
        kind_indices=np.int16([0, 0, 1, 0]),
        context_mask=np.array([False, False, True, False]),
        provenance=Provenance(
            from_tables=True,
            set_aside=Features.from_matrix([[1], [2], [1], [3]], 4, ["device"]),
            schema={"classes": ["no", "yes"]},
            warnings=("A warning.",),
            trusted=("word",),
        ),
    )


@pytest.fixture
def path(tmp_path):
    save_graph(build_full_graph(), tmp_path / "graph.ncore")
    return tmp_path / "graph.ncore"


def rewrite_member(path, member, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    members[member] = change(members[member])
    with zipfile.ZipFile(path, "w", compression) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


def make_json_updater(**changes):
    return lambda content: json.dumps(json.loads(content) | changes)


@pytest.mark.parametrize(
    "graph", [build_full_graph(), build_full_graph(False), Graph.from_arrays(None, ids=["alone"])]
)
def test_round_trip_preserves_the_graph(tmp_path, graph):
    save_graph(graph, tmp_path / "new directory" / "graph.ncore")
    opened = open_graph(tmp_path / "new directory" / "graph.ncore")
    assert opened.digest == graph.digest
    assert (list(opened.ids), opened.directed, opened.about) == (list(graph.ids), graph.directed, graph.about)


def test_digest_depends_on_every_field():
    graph = build_full_graph()
    pays, knows = graph.relations
    changes = [
        {"kinds": ("shop", "firm")},
        {"kind_indices": np.int16([0, 1, 1, 0])},
        {"context_mask": None},
        *(
            {"provenance": replace(graph.provenance, **change)}
            for change in (
                {"from_tables": False},
                {"set_aside": None},
                {"schema": {}},
                {"warnings": ()},
                {"trusted": ()},
            )
        ),
        *(
            {"relations": (replace(pays, **change), knows)}
            for change in (
                {"name": "owes"},
                {"directed": False},
                {"weights": None},
                {"edges": pays.edges[::-1]},
                {"attributes": Features.from_matrix([[3], [np.nan]], 2, pays.attributes.names)},
            )
        ),
    ]
    assert len({graph.digest, *(replace(graph, **change).digest for change in changes)}) == len(changes) + 1


def test_version_1_file_opens():
    graph = open_graph(Path(__file__).parent / "released" / "graph-v1.ncore")
    assert (graph.num_nodes, graph.arcs.nnz, graph.num_edges, graph.arcs.sum()) == (120, 352, 349, 866)
    assert (len(graph.features), np.isnan(graph.features.matrix.data).sum()) == (15, 9)
    assert (np.count_nonzero(graph.labels >= 0), len(graph.fixed_splits)) == (100, 1)
    assert graph.targets.all() and not graph.relations


def test_format_keys_are_stable(path):
    with zipfile.ZipFile(path) as archive:
        header, names = (json.loads(archive.read(name)) for name in ("ncore-graph.json", "names.json"))
    assert set(header["about"]) == {"name", "description", "credit", "generated", "metric"}
    assert {"kind_of", "bystanders", "relation0_ends", "set_aside_values"} < set(header["arrays"])
    assert {"kinds", "relations", "from_tables", "schema", "warnings", "trusted"} < set(names)


@pytest.mark.parametrize("schema", [{}, None])
def test_file_without_from_tables_key_is_screened_if_it_has_a_schema(path, schema):
    def remove_key(content):
        names = json.loads(content) | {"schema": schema}
        del names["from_tables"]
        return json.dumps(names)

    rewrite_member(path, "names.json", remove_key)
    assert open_graph(path).needs_leakage_screening == (schema is not None)


def test_a_failed_save_keeps_the_earlier_file(path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(zipfile.ZipFile, "writestr", raise_disk_full)
    with pytest.raises(InputError, match="No space left"):
        save_graph(build_full_graph(False), path)
    assert open_graph(path).directed
    assert list(path.parent.iterdir()) == [path]


def test_truncated_file_is_rejected(path):
    content = path.read_bytes()
    for length in range(0, len(content), 37):
        path.write_bytes(content[:length])
        with pytest.raises(InputError, match="truncated"):
            open_graph(path)


@pytest.mark.slow
def test_changed_byte_is_rejected_or_has_no_effect(path):
    content, digest, rejected_count = path.read_bytes(), build_full_graph().digest, 0
    for offset in range(0, len(content), 3):
        path.write_bytes(content[:offset] + bytes([content[offset] ^ 0x41]) + content[offset + 1 :])
        try:
            assert open_graph(path).digest == digest
        except InputError:
            rejected_count += 1
    assert rejected_count > len(content) / 6


def test_foreign_and_missing_files_are_reported(tmp_path):
    np.savez(tmp_path / "other.npz", edges=np.eye(2))
    with pytest.raises(InputError, match=r"other\.npz is not a saved ncore graph"):
        open_graph(tmp_path / "other.npz")
    with pytest.raises(InputError, match=r"Cannot read .*absent"):
        open_graph(tmp_path / "absent")


def test_compressed_file_is_rejected(path):
    rewrite_member(path, "edges", lambda _: bytes(1_000_000), zipfile.ZIP_DEFLATED)
    with pytest.raises(InputError, match="not a saved ncore graph"):
        open_graph(path)


@pytest.mark.parametrize(
    ("member", "change", "message"),
    [
        ("ncore-graph.json", make_json_updater(version=storage.VERSION + 1), "newer ncore"),
        ("ncore-graph.json", make_json_updater(sizes={"nodes": 10**9}), "the limit is"),
        ("ncore-graph.json", lambda _: "[]", "damaged"),
        ("names.json", make_json_updater(ids=["a", "a", "b", "c"]), "used twice"),
        ("names.json", make_json_updater(titles=["a"]), "titles"),
        ("edges", lambda content: b"\x09" + content[1:], "names node 9"),
        ("feature_columns", lambda content: b"\x09" + content[1:], "damaged"),
        ("feature_kinds", lambda content: b"\x09" + content[1:], "unknown kind"),
        ("relation0_ends", lambda content: b"\x09" + content[1:], "'pays' names nodes"),
        ("relation0_weights", lambda content: bytes(len(content)), "weights of 'pays'"),
        ("kind_of", lambda content: b"\x09" + content[1:], "kinds do not match"),
        ("splits", lambda content: content[1:], "damaged"),
    ],
)
def test_invalid_content_is_rejected(path, member, change, message):
    rewrite_member(path, member, change)
    with pytest.raises(InputError, match=message):
        open_graph(path)


def test_a_saved_metric_is_checked_when_it_is_used(path):
    rewrite_member(path, "ncore-graph.json", make_json_updater(about={"metric": "luck"}))
    graph = open_graph(path)
    with pytest.raises(InputError, match="Unknown metric 'luck'"):
        fit(graph, refine=False)
