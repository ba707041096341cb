"""Embedding text with a real pretrained model, which the first run downloads."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from streamlit.testing.v1 import AppTest

import ncore
from ncore import cli
from ncore.io.formats import File
from ncore.nn import text_encoder
from ncore.nn.text_encoder import MissingTextModelError, TextEmbedder
from ncore.ui.views.importing.drafts import Draft
from tests.explore.test_states import APP, join_text

pytestmark = pytest.mark.slow

MODEL_NAME = "sentence-transformers/all-MiniLM-L6-v2"
TOPICS = {  # the last two of each topic are unlabelled, and occur in no labelled text
    "animal": ["dog", "cat", "horse", "rabbit", "goat", "sheep", "mouse", "wolf", "tiger", "zebra"],
    "music": ["piano", "guitar", "violin", "drum", "flute", "cello", "harp", "banjo", "trumpet", "clarinet"],
    "vehicle": ["car", "truck", "bus", "van", "tractor", "scooter", "taxi", "jeep", "motorcycle", "lorry"],
}


def make_questions():
    rows = [
        (template.format(noun), topic if index < 8 else None, topic)
        for topic, nouns in TOPICS.items()
        for index, noun in enumerate(nouns)
        for template in ("where can I buy a {}", "tell me about the {}")
    ]
    frame = pd.DataFrame(rows, columns=["question", "topic", "expected"])
    return frame.assign(id=[f"Q{index}" for index in frame.index])[
        ["id", "question", "topic"]
    ], frame.expected


@pytest.fixture(scope="module")
def text_model():
    return TextEmbedder(approved_download=MODEL_NAME).open_model(MODEL_NAME)


@pytest.fixture(scope="module")
def prediction(text_model):
    graph = ncore.from_pandas(make_questions()[0], label="topic", text_model=MODEL_NAME)
    return ncore.predict(graph, refine=False)


@pytest.fixture
def downloads(monkeypatch, text_model):
    """Hide the downloaded models, and return the (name, revision) of each download that follows."""
    requests = []

    def get_snapshot(name, revision, local_files_only):
        if not local_files_only:
            requests.append((name, revision))
        if not requests:
            raise FileNotFoundError(name)
        return text_model.directory

    monkeypatch.setattr(text_encoder, "_get_snapshot", get_snapshot)
    return requests


def test_unseen_words_are_classified_by_meaning_and_cite_training_rows(prediction):
    questions, expected = make_questions()
    table = prediction.table().set_index("id")
    assert table["predicted"].tolist() == expected.set_axis(questions.id)[table.index].tolist()
    citations = {
        f"reads like {row.id}, '{row.question}' ({row.topic})" for row in questions.dropna().itertuples()
    }
    assert set(table["reason 1"]) <= citations


def test_each_distinct_text_is_embedded_once(text_model, monkeypatch):
    encoder, batches, steps = text_encoder._load_model(text_model.directory)[0], [], []
    encode = encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda texts, **kw: batches.append(texts) or encode(texts, **kw))
    texts = [f"question number {index % 70}" for index in range(200)] + [None, "word\n" * 40]
    nodes = pd.DataFrame({"id": range(202), "subject": texts, "body": texts[::-1]})
    embedder = TextEmbedder(lambda fraction, step: steps.append(step))
    for _ in range(2):
        graph = ncore.read_graph(nodes=nodes, text_model=MODEL_NAME, embedder=embedder).graph
    assert list(map(len, batches)) == [64, 7]
    assert "Embedding subject: 64 of 71 texts" in steps
    vectors = graph.features.matrix[:, graph.features.vector_columns["subject"]].toarray()
    assert np.allclose(vectors[1], encode(texts[1]), atol=1e-5)
    assert np.isnan(vectors[200]).all()
    assert graph.provenance.texts["subject"][199:].tolist() == [texts[199], "", "word " * 19 + "word…"]


def test_a_saved_model_downloads_its_revision_only_when_asked(prediction, text_model, downloads):
    model, questions = ncore.load_model(prediction.run.model.to_bytes()), make_questions()[0]
    with pytest.raises(MissingTextModelError, match=f"revision {text_model.revision[:12]}.*--text-model"):
        model.read_graph(nodes=questions)
    assert not downloads
    graph = model.read_graph(nodes=questions[questions.topic.isna()], text_model=MODEL_NAME).graph
    assert downloads == [(MODEL_NAME, text_model.revision)]
    actual, expected = (each.table().set_index("id") for each in (ncore.score(model, graph), prediction))
    assert actual["reason 1"].to_dict() == expected["reason 1"].to_dict()


def test_a_schema_downloads_nothing(downloads):
    schema = ncore.infer_schema({"questions": make_questions()[0]}, label="topic", text_model=MODEL_NAME)
    with pytest.raises(MissingTextModelError):
        ncore.read_graph(schema=schema)
    assert not downloads


def test_a_directory_must_have_the_weights_of_training(prediction, text_model, tmp_path):
    model, questions = prediction.run.model, make_questions()[0]
    same, changed = (shutil.copytree(text_model.directory, tmp_path / name) for name in ("same", "changed"))
    assert model.read_graph(nodes=questions, text_model=same).graph.provenance.texts
    with (changed / "model.safetensors").open("r+b") as file:
        file.seek(1 << 20)
        file.write(bytes(64))
    with pytest.raises(ncore.InputError, match="has other weights"):
        model.read_graph(nodes=questions, text_model=changed)
    with pytest.raises(ncore.InputError, match="does not exist"):
        model.read_graph(nodes=questions, text_model=tmp_path / "absent")


def test_a_model_with_its_own_code_is_refused(tmp_path):
    marker = tmp_path / "was_run"
    (tmp_path / "custom.py").write_text(f"open({str(marker)!r}, 'w').close()\nclass Encoder: ...")
    (tmp_path / "modules.json").write_text(
        json.dumps([{"idx": 0, "name": "0", "path": "", "type": "custom.Encoder"}])
    )
    with pytest.raises(ncore.InputError, match="its own Python code"):
        ncore.read_graph(nodes=make_questions()[0], text_model=tmp_path)
    assert not marker.exists()


def test_an_option_without_effect_is_refused(downloads):
    questions = make_questions()[0]
    with pytest.raises(ncore.InputError, match="no table of nodes has a text column"):
        ncore.read_graph(nodes=questions, exclude="question", text_model=MODEL_NAME)
    model = ncore.fit(ncore.from_pandas(questions, label="topic"), refine=False).model
    with pytest.raises(ncore.InputError, match="trained without a text model"):
        model.read_graph(nodes=questions, text_model=MODEL_NAME)
    with pytest.raises(ncore.InputError, match="no effect on a forecast"):
        ncore.forecast({"questions": questions}, horizon="1d", text_model=MODEL_NAME)
    assert not downloads


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setattr(text_encoder, "find_spec", lambda name: None)
    with pytest.raises(ncore.InputError, match=r"ncore-graph\[text\]"):
        ncore.read_graph(nodes=make_questions()[0], text_model=MODEL_NAME)


def test_the_embedding_of_a_leaking_text_is_dropped_with_its_words(text_model):
    rng = np.random.default_rng(0)
    is_fraud, is_labelled = rng.random(600) < 0.3, np.arange(600) < 400
    nouns = rng.choice(TOPICS["vehicle"], (600, 2))
    notes = [f"asked about a {first} and a {second}" for first, second in nouns]
    nodes = pd.DataFrame(
        {
            "id": range(600),
            "amount": (rng.normal(size=600) + 1.5 * is_fraud).round(2),
            "notes": np.where(is_fraud & is_labelled, np.char.add(notes, " confirmed fraud"), notes),
            "label": np.where(is_labelled, np.where(is_fraud, "fraud", "ok"), None),
        }
    )
    graph = ncore.read_graph(nodes=nodes, label="label", text_model=MODEL_NAME).graph
    assert "notes" in graph.features.vector_columns
    assert not ncore.predict(graph, refine=False).run.graph.features.vector_columns


def test_the_commands_predict_score_and_report(text_model, tmp_path):
    table, model, out, report = (tmp_path / name for name in ("q.csv", "m.ncore-model", "out.csv", "r.html"))
    make_questions()[0].drop(columns="id").to_csv(table, index=False)
    options = ["--label", "topic", "--text-model", "all-MiniLM-L6-v2"]
    for arguments in (
        ["predict", table, *options, "--save-model", model],
        ["score", model, table, "--out", out],
        ["report", table, *options, "--out", report],
    ):
        with pytest.raises(SystemExit) as exit_info:
            cli.main(list(map(str, arguments)))
        assert exit_info.value.code == 0
    assert pd.read_csv(out)["reason 1"].str.startswith("reads like ").all()
    assert "reads like " in report.read_text()


def test_sentences_and_their_classes_are_nodes_and_not_edges():
    graph = ncore.read_graph(make_questions()[0].drop(columns="id")).graph
    assert (graph.num_nodes, graph.num_edges) == (60, 0)
    assert "question" in graph.features.columns


def open_import_page(*extra_files):
    app = AppTest.from_file(APP, default_timeout=120).switch_page("pages/import_graph.py")
    content = make_questions()[0].rename(columns={"topic": "label"}).to_csv(index=False).encode()
    app.session_state["draft"] = Draft([File("questions.csv", content), *extra_files])
    return app.run()


def click_button(app, label):
    next(button for button in app.button if label in button.label).click().run()
    assert not app.exception
    assert not app.error


def test_import_offers_a_text_model_and_downloads_it_on_a_click(downloads):
    app = open_import_page()
    assert not downloads
    click_button(app, "English (92 MB, download)")
    assert downloads == [(MODEL_NAME, "")]
    words_only_count = len(ncore.from_pandas(make_questions()[0], label="topic").features)
    assert f"{words_only_count + 384} features" in join_text(app.markdown)
    click_button(app, "Count words only")
    assert f" {words_only_count} features" in join_text(app.markdown)


def test_import_asks_before_downloading_the_text_model_of_a_saved_model(prediction, text_model, downloads):
    app = open_import_page(File("topics.ncore-model", prediction.run.model.to_bytes()))
    assert MODEL_NAME in join_text(app.warning)
    assert not downloads
    click_button(app, "Download it from Hugging Face (92 MB)")
    assert downloads == [(MODEL_NAME, text_model.revision)]
    assert "Predict" in [button.label for button in app.button]
