"""No page shows a code name or a command-line flag, in its text, tables or chart labels."""

import json
import re
from html import unescape

import pytest
from streamlit.testing.v1.element_tree import Block

import ncore
from ncore.data.shop import generate_shop
from tests.explore.test_states import APP, open_app, run_until_idle

pytestmark = pytest.mark.slow

PAGES = sorted(path.stem for path in APP.with_name("pages").glob("*.py"))
_TEXT_FIELDS = {"body", "label", "help", "placeholder", "options", "content", "delta", "text", "alt"}
_CHART_TEXT_KEYS = {"name", "text", "ticktext", "hovertext", "hovertemplate", "label", "prefix", "suffix"}
_MARKUP = re.compile(r"<(style|script)\b.*?</\1>|<[^<>]*>|:material[/_]\w+:|%\{.*?\}|\\|\u2060", re.S)
_JARGON = re.compile(r"\b[a-z][a-z0-9]*(?:_[a-z0-9]+)+\b|(?<![\w-])--[a-z][a-z-]*")


def iter_chart_text(value, is_text=False):
    if isinstance(value, dict):
        for key, child in value.items():
            yield from iter_chart_text(child, key in _CHART_TEXT_KEYS)
    elif isinstance(value, list):
        for child in value:
            yield from iter_chart_text(child, is_text)
    elif is_text and isinstance(value, str):
        yield value


def iter_message_text(message):
    for field, value in message.ListFields():
        for item in value if field.is_repeated else [value]:
            if field.message_type and hasattr(item, "ListFields"):
                yield from iter_message_text(item)
            elif field.name in _TEXT_FIELDS and isinstance(item, str):
                yield item


def iter_text(node):
    """Yield the labels, tooltips, table cells and chart text under the AppTest `node`."""
    if node.type == "plotly_chart":
        yield from iter_chart_text(json.loads(node.proto.spec))
    elif node.type == "dataframe":
        yield from map(str, [*node.value.columns, *node.value.to_numpy().ravel()])
    elif node.type == "bidi_component":
        yield from re.findall(r'"((?:[^"\\]|\\.)*)"(?!:)', node.proto.json)  # values, but not keys
    elif node.proto is not None:
        yield from iter_message_text(node.proto)
    for child in node.children.values() if isinstance(node, Block) else ():
        yield from iter_text(child)


def iter_tabs(app):
    """Yield the finished `app` once for each tab of each tab bar that reruns the page."""
    yield app
    for bar in app.get("tab_container"):
        key = bar.proto.tab_container.id.split("-", 2)[-1]
        for tab in list(bar.children.values())[1:] if key else ():
            app.session_state[key] = tab.label
            yield run_until_idle(app)


def find_jargon(texts):
    return {match for text in texts for match in _JARGON.findall(unescape(_MARKUP.sub("", text)))}


def test_code_names_and_flags_are_detected_through_markup():
    texts = [r"**diffused\_features**", "<b>pass --keep</b>", ":material/lock_open: well-known 3--4"]
    assert find_jargon(texts) == {"diffused_features", "--keep"}


@pytest.fixture(scope="module")
def run():
    return ncore.fit(ncore.load("marketplace"))


@pytest.mark.parametrize("page", PAGES)
def test_page_shows_no_code_name_or_flag(monkeypatch, run, page):
    monkeypatch.setattr("ncore.ui.selection.Selection.get_refined_run", lambda self: run)
    monkeypatch.setattr("ncore.ui.evaluations.confirm_start", lambda selection, key: False)
    texts = [text for app in iter_tabs(open_app(page, nodes="500")) for text in iter_text(app.main)]
    assert len(texts) > 5
    column_names = {column for table in generate_shop(60).values() for column in table}  # the sample's own
    assert find_jargon(texts) - column_names == set()
