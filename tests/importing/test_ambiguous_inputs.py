"""Inputs that resemble another kind of input. Each has one correct reading, or raises."""

import numpy as np
import pandas as pd
import pytest

import ncore
from ncore.core.errors import InputError
from ncore.io.formats import File

NAN = np.nan


def format_lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def get_edge_set(graph):
    """Return the edges of the first relation, or of the graph, as sets of two ids."""
    pairs = graph.relations[0].edges if graph.relations else np.transpose(graph.adjacency.nonzero())
    return {frozenset(graph.ids[pair]) for pair in pairs}


@pytest.mark.parametrize("separator", " ,\t")
@pytest.mark.parametrize("id_format", ["{}", "n{}"])
@pytest.mark.parametrize("weighted", [lambda k: k % 2, lambda k: k % 9 == 4, lambda k: k > 2])
@pytest.mark.parametrize("repeats", [1, 2])
def test_a_third_number_on_some_lines_is_a_weight(
    separator, id_format, weighted, repeats, read_texts, describe_graph
):
    endpoints = [
        (id_format.format(k % 40), id_format.format((k + 1 + k // 40) % 40)) for k in range(40 * repeats)
    ]
    weights = {pair: 2 + k % 2 for k, pair in enumerate(endpoints) if weighted(k)}
    graph = read_texts(
        path=format_lines(
            ((*pair, weights[pair]) if pair in weights else pair for pair in endpoints), separator
        )
    ).graph
    assert (get_edge_set(graph), graph.num_nodes) == (set(map(frozenset, endpoints)), 40)
    features = describe_graph(graph)["edges"]
    assert {pair: features[tuple(sorted(pair))] for pair in weights} == weights


@pytest.mark.parametrize(("title", "id_format"), [("Links\n\n", "{}"), ("", "{}.0")])
def test_a_title_or_a_decimal_point_makes_no_adjacency_list(title, id_format, read_texts):
    rows = (map(id_format.format, (k, k % 25 + 1, 2 + k % 3)[: 2 + k % 2]) for k in range(1, 26))
    graph = read_texts(path=title + format_lines(rows, ",")).graph
    assert (graph.num_nodes, graph.num_edges) == (25, 25)


def test_numbers_that_could_be_neighbours_or_weights_raise(read_texts):
    text = format_lines((k, (k + 1) % 20, (k + 6) % 20)[: 2 + k % 2] for k in range(20))
    with pytest.raises(InputError, match=r"more neighbours, or a link's weight.*--weight 3.*\.adjlist"):
        read_texts(edges=text)
    weighted = read_texts(edges=text, weight=3).graph
    assert (
        weighted.num_edges == read_texts(edges=text, schema=weighted.provenance.schema).graph.num_edges == 20
    )
    assert ncore.read_graph(File("ring.adjlist", text.encode())).graph.num_edges == 30
    path = format_lines([k, *(other for other in (k - 1, k + 1) if 0 <= other < 20)] for k in range(20))
    assert get_edge_set(read_texts(path=path).graph) == {frozenset((str(k), str(k + 1))) for k in range(19)}


FIRMS = "firm,sales,country,class\nShell,10,UK,x\nEni,20,IT,y\nRepsol,30,ES,x\nEquinor,45,NO,y\n"


@pytest.mark.parametrize(
    "last", ["Total Energies,70,FR,", "Total Energies,,,", "Total,70,FR,", "Sum 41,3,,", "End of Days,7,US,"]
)
def test_a_last_node_may_be_named_like_totals(last, read_texts):
    assert read_texts(f"{FIRMS}{last}\n").graph.ids[-1] == last.split(",")[0]
    assert read_texts(edges=f"from,to\nShell,Eni\n{last.split(',')[0]},Eni\n").graph.num_edges == 2


@pytest.mark.parametrize(
    "last",
    [
        *("Total,,,", "TOTAL,99,-,-", "Total sales,105,,", "Total,105,all,", ",Total,,", "Total firms,4,,"),
        *("Total: 4 firms,,,", "Total (net),90,,", "\nTotal for May,90,,", "End of report", "(4 rows)"),
    ],
)
def test_totals_are_recognised_by_their_values(last, read_texts):
    graph, report = read_texts(f"{FIRMS}{last}\n")
    assert (graph.num_nodes, report.count("footer rows"), report.warnings) == (4, 1, [])


def test_a_row_that_might_be_totals_is_kept_with_a_warning(read_texts):
    assert (
        "row 6: 'Total net' is read like any other row"
        in read_texts(f"{FIRMS}Total net,90,,\n").report.warnings[0]
    )


PAID = "id,age,amount,currency,amount_usd\na,30,10,EUR,11\nb,40,2000,JPY,13\nc,50,30,eur,33\nd,60,5,,6\n"


def test_a_currency_column_keeps_its_amounts_apart(read_texts, describe_graph):
    features = describe_graph(read_texts(PAID).graph)["features"]
    assert features["amount (EUR)"] == {"a": 10, "b": None, "c": 30, "d": None}
    assert features["amount (JPY)"] == {"a": None, "b": 2000, "c": None, "d": None}
    assert features["amount (no currency)"]["d"] == 5
    assert {"age", "amount_usd", "currency = JPY"} < set(features)
    assert "'amount': the currencies that 'currency' names are kept apart" in str(read_texts(PAID).report)
    assert "amount" in read_texts(PAID, types={"currency": "category"}).graph.features.names


def test_each_amount_of_a_link_has_its_own_currency(read_texts):
    edges = "from,to,Received,Receiving Currency,Amount Paid,Payment Currency\n".replace(
        "Received", "Amount In"
    )
    edges += "a,b,1,Euro,2,Yen\nb,c,3,Yen,4,Yen\nc,a,5,Euro,6,Euro\n"
    attributes = read_texts(edges=edges).graph.relations[0].attributes
    features = dict(zip(attributes.names, attributes.matrix.toarray().T, strict=True))
    np.testing.assert_equal(features["Amount In (Euro)"], [1, NAN, 5])
    np.testing.assert_equal(features["Amount Paid (Euro)"], [NAN, NAN, 6])
    with pytest.raises(InputError, match="'Amount Paid' is in several currencies"):
        read_texts(edges=edges, weight="amount paid")


def test_cents_beside_currency_codes_are_amounts_under_any_names(read_texts):
    names = read_texts("id,n,kwota,x,m\na,1,1.25,PLN,4\nb,2,3.50,EUR,7\n").graph.features.names
    assert names == ("n", "kwota (EUR)", "kwota (PLN)", "x = EUR", "x = PLN", "m")


def test_a_currency_column_may_come_first_and_similar_names_are_ignored(read_texts):
    rows = "a,EUR,1,JPY,2\nb,USD,3,GBP,4\n"
    assert {"price (EUR)", "cost (JPY)"} < set(
        read_texts(f"id,ccy1,price,ccy2,cost\n{rows}").graph.features.names
    )
    rows = "a,1,cook,yes\nb,3,clerk,no\n"
    assert "income" in read_texts(f"id,income,curr_job,foreign_currency\n{rows}").graph.features.names


def test_new_files_are_read_in_the_currencies_of_training(read_texts, describe_graph):
    schema = read_texts(PAID).graph.provenance.schema
    graph, report = read_texts(PAID.replace("JPY", "GBP"), schema=schema)
    assert describe_graph(graph)["features"]["amount (JPY)"]["b"] is None
    assert "row 3: 'amount' is in none of the model's currencies" in report.warnings[0]
    with pytest.raises(InputError, match="lacks 1 column that the model reads: 'currency'"):
        read_texts("id,age,amount,amount_usd\na,1,2,3\n", schema=schema, unused=["currency"])
    schema = read_texts(PAID.replace("JPY", "EUR")).graph.provenance.schema
    assert describe_graph(read_texts(PAID, schema=schema).graph)["features"]["amount"] == {
        "a": 10,
        "b": None,
        "c": 30,
        "d": 5,
    }
    assert (
        read_texts(
            "id,age,amount,amount_usd\na,1,2,3\n", schema=schema, unused=["currency"]
        ).graph.features.matrix[0, 1]
        == 2
    )


@pytest.mark.parametrize(
    "format_list", ["; ".join, ",".join, "|".join, str, lambda ids: ";".join(ids) + ";", list]
)
@pytest.mark.parametrize("id_format", ["{}@x.org", "P{}"])
def test_several_recipients_are_a_link_each(format_list, id_format):
    a, b, c, d = map(id_format.format, "abcd")
    mails = {
        "sender": [a, b, c, d],
        "recipient": map(format_list, [[b, c], [c], [d, a], [b]]),
        "kb": [1, 2, 3, 4],
    }
    graph, report = ncore.read_graph(edges=pd.DataFrame(mails))
    relation = graph.relations[0]
    assert [tuple(graph.ids[pair]) for pair in relation.edges] == [
        (a, b),
        (a, c),
        (b, c),
        (c, d),
        (c, a),
        (d, b),
    ]
    assert (relation.attributes.matrix.toarray().ravel().tolist(), report.count("several ends")) == (
        [1, 1, 2, 3, 3, 4],
        2,
    )


def test_new_files_use_the_training_separator(read_texts):
    schema = read_texts(edges="paper,author\np1,Ann; Bo\np2,Bo; Cy\np3,Cy; Ann\n").graph.provenance.schema
    assert list(read_texts(edges="paper,author\np9,Di; Ed\n", schema=schema).graph.ids) == ["p9", "Di", "Ed"]


@pytest.mark.parametrize(
    "ids",
    [
        ["Lee, Ann", "Ann, Bo", "Bo, Lee"],
        ["1", "234", "1,234"],
        ["a|1", "b|2", "c|3"],
        ["Acme", "Zed", "Acme, Inc."],
        ["0|0", "0|1", "1|1", "1|0"],
    ],
)
def test_an_id_may_hold_a_separator(ids):
    assert sorted(ncore.from_pandas(edges=pd.DataFrame({"from": ids[:-1], "to": ids[1:]})).ids) == sorted(ids)


RNG = np.random.default_rng(0)
USERS, ITEMS = RNG.integers(1, 31, 600), RNG.integers(1, 81, 600)


@pytest.mark.parametrize(
    ("user", "item"), [("user{}", "item{}"), ("{}", "B{:04}"), ("{}", "1{:03}"), ("{}", "{}")]
)
def test_users_and_items_are_two_kinds_without_a_header(user, item, read_texts):
    ratings = format_lines(zip(map(user.format, USERS), map(item.format, ITEMS), strict=True))
    graph, report = read_texts(edges=ratings)
    assert (sorted(graph.kind_sizes.values()), len(report.warnings)) == ([30, 80], user == item)
    labels = "id,class\n" + format_lines(((user.format(k), "xy"[k % 2]) for k in range(1, 26)), ",")
    graph = read_texts(labels, ratings).graph
    assert (sorted(graph.kind_sizes.values()), graph.targets.sum()) == ([30, 80], 30)
    assert read_texts(labels, ratings, schema=graph.provenance.schema).graph.kind_sizes == graph.kind_sizes
    assert not read_texts(edges=ratings, end_kinds={1: "node", 2: "node"}).graph.kinds


def test_numbers_without_self_loops_are_one_kind(read_texts):
    crawled = [pair for pair in zip(USERS, ITEMS, strict=True) if pair[0] != pair[1]]
    assert not read_texts(edges=format_lines(crawled)).graph.kinds
    assert not read_texts(edges=format_lines(zip(ITEMS, RNG.permutation(ITEMS), strict=True))).graph.kinds


def test_subtotals_are_skipped_if_they_add_up(read_texts):
    groups = [f"{town}1,3,x\n{town}2,4,y\n{town} Total,7,\n" for town in ("Nice", "Rome")]
    table = f"id,sales,class\n{''.join(groups)}Grand Total,14,\n"
    assert list(read_texts(table).graph.ids) == ["Nice1", "Nice2", "Rome1", "Rome2"]
    assert read_texts(table.replace("Rome Total,7", "Rome Total,9")).graph.num_nodes == 6


def test_an_address_is_one_node_however_a_mail_program_writes_it(read_texts):
    to = ['"Lee, Bo" <bo@x.org>, Cy <CY@x.org>', "Lee, Bo <bo@x.org>; cy@x.org", "bo@x.org, Cy <cy@x.org>"]
    for cell in to:
        mails = pd.DataFrame({"from": ["Ann <ann@x.org>"], "to": [cell]}).to_csv(index=False)
        graph = read_texts("id\nann@x.org\nbo@x.org\ncy@x.org\n", mails).graph
        assert (graph.num_nodes, graph.degrees.tolist()) == (3, [2, 1, 1])


def test_rows_are_linked_on_each_value_of_a_list(read_texts):
    papers = "id,authors\na,Ann; Bo\nb,Bo; Cy; Bo\nc,Cy; Di\nd,Di; Ann\ne,Ed\nf,\n"
    graph = read_texts(papers, link_on="authors").graph
    assert get_edge_set(graph) == set(map(frozenset, ["ab", "bc", "cd", "da"]))
    assert read_texts("id,authors\nx,Flo; Gus\ny,Gus\n", schema=graph.provenance.schema).graph.num_edges == 1


def test_a_label_given_by_number_makes_no_nodes_of_the_ratings():
    ratings = format_lines(zip(USERS, ITEMS, USERS % 5 + 1, strict=True), "\t")
    users = format_lines(((user, 20 + user % 7, "xy"[user % 2]) for user in range(1, 31)), "|")
    graph = ncore.read_graph([File("a", ratings.encode()), File("b", users.encode())], label=3).graph
    assert (sorted(graph.kind_sizes.values()), graph.classes) == ([30, 80], ("x", "y"))
    assert graph.relations[0].weights is not None


def test_records_may_be_wrapped_in_a_response_object(read_texts):
    assert list(read_texts('{"next": null, "errors": [], "data": [{"id": "a"}, {"id": "b"}]}').graph.ids) == [
        "a",
        "b",
    ]


@pytest.mark.parametrize(
    "columns",
    [
        {"rooms": ITEMS * 2, "bedrooms": USERS * 2, "age": ITEMS[::-1] * 3},
        {"source": np.where(USERS % 2, "web", "shop"), "age": ITEMS, "target": ITEMS % 2},
        {
            "from": np.datetime64("2024-01-01") + USERS,
            "to": np.datetime64("2024-01-09") + ITEMS,
            "fee": ITEMS / 7,
        },
        {"salary_from": USERS * 1000, "salary_to": ITEMS * 1000 + 50_000, "fee": ITEMS / 7},
        {"price": ITEMS / 7, "age": ITEMS, "visits": USERS + 20},
        {
            "month": np.char.add("M", (USERS % 12).astype(str)),
            "claimed": np.char.add("M", (ITEMS % 12).astype(str)),
        }
        | {"price": ITEMS / 7, "fee": USERS / 7},
        {name: ITEMS / (7 + k) for k, name in enumerate("pqrstw")}
        | {f"actor_{k}_name": np.char.add("A", RNG.integers(500, size=600).astype(str)) for k in (1, 2)},
    ],
)
def test_columns_that_share_values_by_chance_make_no_links(columns, read_texts):
    graph = read_texts(path=pd.DataFrame(columns).to_csv(index=False)).graph
    assert (graph.num_nodes, graph.num_edges, graph.titles) == (600, 0, None)


@pytest.mark.parametrize("id_format", ["{}", "N{}"])
def test_a_lone_table_under_any_names_holds_links_if_its_values_do(id_format, read_texts):
    endpoints = {
        "von": map(id_format.format, ITEMS),
        "an": map(id_format.format, ITEMS[::-1]),
        "betrag": USERS / 7,
    }
    assert read_texts(path=pd.DataFrame(endpoints).to_csv(index=False)).graph.num_nodes == 80


def test_a_table_with_a_node_option_column_holds_nodes(read_texts):
    rows = format_lines(((k % 7, k % 5, "xy"[k % 2]) for k in range(35)), ",")
    for options in ({"label": "result"}, {"link_on": "result"}):
        assert read_texts(path=f"source,target,result\n{rows}", **options).graph.num_nodes == 35


def test_ids_are_read_through_a_spreadsheets_formula_or_with_a_decimal_point(read_texts):
    assert list(read_texts('id,size\n="007",1\n"=""08""",2\n').graph.ids) == ["007", "08"]
    sections = format_lines(((f"{k}.1", f"{k + 1}.1", k) for k in range(1, 50)), ",")
    assert read_texts(path=f"source,target,weight\n{sections}").graph.num_edges == 49


def test_measurements_without_a_header_are_no_links(read_texts):
    assert (
        read_texts(
            path=format_lines(np.c_[USERS / 8, ITEMS / 8, USERS / 16].round(2) + 0.01, ",")
        ).graph.num_edges
        == 0
    )


def test_a_code_that_lost_its_zeros_in_a_spreadsheet_keeps_its_category(read_texts, describe_graph):
    graph = read_texts("id,zip\na,01234\nb,75001\nc,01234\n").graph
    assert describe_graph(
        read_texts("id,zip\na,1234\nb,75001\nc,1234\n", schema=graph.provenance.schema).graph
    ) == describe_graph(graph)
