"""Input above a size limit is rejected, in a process with capped memory and processor time."""

import gzip
import io
import json
import os
import subprocess
import sys
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xlsxwriter

from ncore.core.limits import MAX_CLASSES, MAX_EDGES, MAX_FEATURES, MAX_NODES

pytest.importorskip("resource", reason="this system cannot cap a process")

CAPPED_SCRIPT = """
import json, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (2 * 2**30, 2 * 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
import ncore
messages = {}
for path in sys.argv[1:]:
    try:
        messages[path] = repr(ncore.read_graph(path, label="class").graph)
    except ncore.InputError as error:
        messages[path] = str(error)
print(json.dumps(messages))
"""


def build_csv(count, classes):
    return "id,class\n" + "".join(f"{row},c{row % classes}\n" for row in range(count))


def build_workbook(is_sparse=False):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        sheet = book.add_worksheet()
        sheet.write_row(0, 0, ["id", "class"])
        sheet.write(*((1_000_000, 16_000) if is_sparse else (1, 0)), 1)
    return content


def build_zip_bomb_workbook():
    content = build_workbook()
    with zipfile.ZipFile(content, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/filler.xml", b" " * 60_000_000)
    return content.getvalue()


def build_too_wide_csv():
    features = range(MAX_FEATURES + 1)
    header = ",".join(["id", "class", *(f"f{k}" for k in features)])
    return "\n".join([header, *(f"n{k},a" + f",{k}" * len(features) for k in range(3))]).encode()


def build_too_long_parquet():
    content = io.BytesIO()
    pq.write_table(pa.table({"source": np.zeros(MAX_EDGES + 1000, bool)}), content)
    return content.getvalue()


FILES = {
    "ten gigabytes.csv.gz": (lambda: gzip.compress(b"1,2\n" * 2_500_000) * 1000, "expands to more than"),
    "zip bomb.xlsx": (build_zip_bomb_workbook, "expands to more than"),
    "sparse.xlsx": (lambda: build_workbook(is_sparse=True).getvalue(), "the limit is 30,000,000 cells"),
    "long.parquet": (build_too_long_parquet, "more than 20,000,000 rows"),
    "entities.graphml": (
        lambda: b'<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><graphml/>',
        "entities",
    ),
    "entities in UTF-16.graphml": (
        lambda: '<?xml version="1.0"?><!DOCTYPE a [<!ENTITY b "c">]><graphml/>'.encode("utf-16"),
        "entities",
    ),
    "one feature too many.csv": (build_too_wide_csv, "the limit is 100,000 features"),
    "huge.mtx": (
        lambda: b"%%MatrixMarket matrix coordinate pattern general\n9 9 99999999999\n1 2\n",
        "the limit is 20,000,000",
    ),
    "edges.txt": (lambda: b"1 2\n" * (MAX_EDGES + 1000), "more than 20,000,000 rows"),
    "nodes.csv": (lambda: build_csv(MAX_NODES + 1, 2).encode(), "2,000,001 nodes; the limit is 2,000,000"),
    "classes.csv": (lambda: build_csv(1000, MAX_CLASSES + 1).encode(), "the limit is 200 classes"),
    "joint.csv": (lambda: build_csv(200_001, MAX_CLASSES).encode(), "nodes × classes"),
    "wide.csv": (lambda: (b"1," * (MAX_FEATURES + 100) + b"\n") * 3, "the limit is 100,000 features"),
    "at the limit.csv": (lambda: build_csv(1000, MAX_CLASSES).encode(), "200 classes>"),
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    directory = tmp_path_factory.mktemp("limits")
    for name, (build, _) in FILES.items():
        (directory / name).write_bytes(build())
    one_thread = dict.fromkeys(("NCORE_THREADS", "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    command = [sys.executable, "-c", CAPPED_SCRIPT, *FILES]
    process = subprocess.run(
        command, cwd=directory, env=os.environ | one_thread, capture_output=True, text=True
    )
    assert process.returncode == 0, process.stderr
    return json.loads(process.stdout)


@pytest.mark.parametrize("name", FILES)
def test_error_names_the_limit(name, outcomes):
    assert FILES[name][1] in outcomes[name]
