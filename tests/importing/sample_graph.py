"""One small graph, and functions that write it in several formats."""

import datetime
import io

import networkx as nx
import pandas as pd
import xlsxwriter

NODES = "id,amount,town,class\na,1.5,Köln,x\nb,20.25,Nice,y\nc,3,Köln,\nd,1234.5,Nice,x\n"
EDGES = "source,target,weight\na,b,1.5\nb,c,2\nc,d,3\n"
CLEAN = {
    "labels": {"a": "x", "b": "y", "c": None, "d": "x"},
    "edges": {("a", "b"): 1.5, ("b", "c"): 2, ("c", "d"): 3},
    "features": {
        "amount": {"a": 1.5, "b": 20.25, "c": 3, "d": 1234.5},
        "town = Köln": {"a": 1, "b": 0, "c": 1, "d": 0},
        "town = Nice": {"a": 0, "b": 1, "c": 0, "d": 1},
    },
}


def parse_frame(text):
    return pd.read_csv(io.StringIO(text))


def write_workbook(**sheets):
    content = io.BytesIO()
    with xlsxwriter.Workbook(content, {"in_memory": True}) as book:
        dates = book.add_format({"num_format": "dd/mm/yyyy"})
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for row, cells in enumerate(rows):
                for column, cell in enumerate(cells):
                    sheet.write(row, column, cell, dates if isinstance(cell, datetime.date) else None)
    return content.getvalue()


def parse_cells(text):
    table = parse_frame(text)
    return [list(table), *table.astype(object).where(table.notna(), None).to_numpy().tolist()]


def build_network():
    graph = nx.from_pandas_edgelist(parse_frame(EDGES), edge_attr=True)
    graph.add_nodes_from((row.pop("id"), row) for row in parse_frame(NODES).fillna("").to_dict("records"))
    return graph
