import asyncio
import json
import random
import shutil
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import silo
from silo.text.encoder import encoder_for
from silo.text.windows import windows
from tests.tiny_models import DOCUMENT_LENGTH, WORDS

TEXTS = [" ".join(WORDS[at : at + 4]) for at in range(0, 40, 4)]


def filled(db, model):
    notes = db.create("notes", model=model)
    notes.upsert_texts(range(10), TEXTS, [{"n": n} for n in range(10)])
    return notes


def test_every_call_takes_text(db, rival, model):
    filled(db, model)
    notes = rival.open("notes")
    assert notes.model == notes.info()["model"] == model
    best = notes.search(TEXTS[3], 2, select="*")
    assert (best[0].id, best[0].attributes) == (3, {"n": 3, "text": TEXTS[3]})
    vectors = encoder_for(model).encode([TEXTS[5]], "query")[0]
    assert [r.ids for r in notes.search_batch([TEXTS[1], vectors, TEXTS[7]], 1)] == [[1], [5], [7]]
    assert asyncio.run(notes.asearch(TEXTS[3], 2)).ids == best.ids
    assert notes.rerank(TEXTS[3], [9, 3]).ids == [3, 9]
    total = sum(match.similarity for match in notes.explain(TEXTS[3], 3))
    assert total == pytest.approx(best[0].score, abs=1e-3)
    with ThreadPoolExecutor(4) as pool:
        assert [found.ids[0] for found in pool.map(notes.search, TEXTS)] == list(range(10))
    notes.compact()
    assert db.open("notes").model == model


def test_vectors_are_the_librarys_own_with_its_prompts(models):
    from sentence_transformers import MultiVectorEncoder, SentenceTransformer

    for name, kind in {"multi": MultiVectorEncoder, "single": SentenceTransformer}.items():
        theirs, ours = kind(models[name]), encoder_for(models[name])
        for role, run in {"query": theirs.encode_query, "document": theirs.encode_document}.items():
            expected = run(["bab, dox"], convert_to_numpy=True, normalize_embeddings=True)[0]
            found = ours.encode(["bab, dox"], role)[0]
            np.testing.assert_allclose(found, np.atleast_2d(expected), atol=1e-5)


def test_no_token_of_a_long_text_is_dropped(models):
    encoder, text = encoder_for(models["multi"]), " ".join(WORDS)
    for role in ("query", "document"):
        vectors, spans = encoder.locate(text, role)
        assert [text[slice(*span)] for span in spans if span] == WORDS
        np.testing.assert_allclose(vectors, encoder.encode([text], role)[0], atol=1e-5)


def test_the_end_of_a_long_text_or_question_counts(db, model):
    notes, filler = db.create("notes", model=model), "bab " * 4 * DOCUMENT_LENGTH
    notes.upsert_texts(["a", "b", "c"], [filler + "tox " * 9, filler + "sun " * 9, ""])
    assert notes.search("sun " * 8).ids[0] == notes.search(filler + "sun " * 9).ids[0] == "b"


def test_windows_cover_any_text_and_fit():
    rng = random.Random(0)
    for _ in range(300):
        text = "".join(rng.choices(rng.choice(["ab .\n", "ab", "a ", " "]), k=rng.randrange(300)))
        room = rng.randrange(3, 60)
        spans = windows(text, lambda part, room=room: (len(part) + 2 * part.count("a")) / room)
        parts = [text[start:end] for start, end in spans]
        assert "".join(parts) == text
        assert all(len(part) + 2 * part.count("a") <= room for part in parts)


def test_highlights_point_into_the_stored_text(db, models):
    text = "Bab, " * 30 + "é (TOX) dim. Sun"
    notes = db.create("notes", model=models["multi"])
    notes.upsert_texts([1], [text])
    found = [(h.query, h.text, h.start) for h in notes.highlight("sun tox", 1)]
    assert found == [("sun", "Sun", text.index("Sun")), ("tox", "TOX", text.index("TOX"))]
    whole = db.create("whole", model=models["single"])
    whole.upsert_texts([1], [text])
    [window] = whole.highlight("tox dim sun", 1)
    assert "TOX" in window.text == text[window.start : window.end] != text


def test_bad_calls_change_nothing(db, models):
    notes, bare = filled(db, models["multi"]), db.create("bare", 48)
    assert bare.model is None
    for call, message in [
        (lambda: bare.search("bab"), "has no model"),
        (lambda: bare.upsert_texts([1], ["bab"]), "has no model"),
        (lambda: notes.search(" "), "is empty"),
        (lambda: notes.search("bab " * 1500), "limit is 2,048"),
        (lambda: notes.search("\ud800"), "not valid Unicode"),
        (lambda: notes.upsert_texts([20], "bab"), "must be a list"),
        (lambda: notes.upsert_texts([20, 21], ["bab"]), "2 ids but 1 texts"),
        (lambda: notes.upsert_texts([20], ["a " * 132_000]), "20 is refused. It has over"),
        (lambda: notes.upsert_texts([20], [None]), "document 20 must be a string"),
        (lambda: notes.upsert_texts([20], ["bab"], [{"text": "dox"}]), "another name"),
        (lambda: db.create("new"), "dim must be given"),
        (lambda: db.create("new", 7, model=models["multi"]), "gives 48 dimensions"),
        (lambda: db.create("bare", model=models["multi"], exist_ok=True), "model=None"),
    ]:
        with pytest.raises(silo.InvalidInputError, match=message):
            call()
    with pytest.raises(silo.NotFoundError, match="no model"):
        db.create("new", model=models["multi"] + "/gone")
    assert (len(notes), db.list()) == (10, ["bare", "notes"])


def _pickle_weights(folder):
    import torch
    from safetensors.torch import load_file

    torch.save(load_file(folder / "model.safetensors"), folder / "pytorch_model.bin")
    (folder / "model.safetensors").unlink()


def _own_module(folder):
    modules = json.loads((folder / "modules.json").read_text())
    (folder / "modules.json").write_text(json.dumps([modules[0] | {"type": "own.Own"}]))


def _own_design(folder):
    config = json.loads((folder / "config.json").read_text())
    config |= {"model_type": "own", "auto_map": {"AutoConfig": "own.Own", "AutoModel": "own.Own"}}
    (folder / "config.json").write_text(json.dumps(config))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (_pickle_weights, "no pickle"),
        (lambda folder: _pickle_weights(folder / "1_Dense"), "no pickle"),
        (_own_module, "never runs"),
        (_own_design, "never runs"),
    ],
)
def test_a_stored_name_brings_no_code_and_no_pickle(db, models, tmp_path, change, message):
    folder = shutil.copytree(models["multi"], tmp_path / "model")
    notes = db.create("notes", model=folder)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Own: ...")
    change(folder)
    with pytest.raises(silo.InvalidInputError, match=message):
        notes.search("bab")
    assert not (tmp_path / "ran").exists()


def test_without_the_extra_the_error_says_what_to_install(db, monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(silo.SiloError, match=r'pip install "/path/to/clone\[text\]"'):
        db.create("notes", model="any/model")
    assert db.list() == []
