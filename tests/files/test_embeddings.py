import gzip
import io
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import silo
from silo.files import jsonl, parquet, tensors
from silo.files.batch import arrays_of
from silo.files.columns import Columns
from silo.files.embeddings import read_embeddings
from silo.format.batch import prepare

IDS, YEARS = ["007", "a b", "1e3", "é"], [2020, 2021, 2022, 2023]
LENGTHS = np.array([2, 1, 3, 2])
FLAT = np.arange(1, 33, dtype=np.float32).reshape(8, 4)
DOCUMENTS = np.split(FLAT, np.cumsum(LENGTHS)[:-1])
NESTED = [rows.tolist() for rows in DOCUMENTS]
MASK = np.arange(3) < LENGTHS[:, None]
PADDED = np.full((4, 3, 4), 9, np.float32)
PADDED[MASK] = FLAT


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    for module in (jsonl, parquet, tensors):
        monkeypatch.setattr(module, "BATCH_ROWS", 3)


def read(path, columns=None, **options):
    ids, documents, rows = [], [], []
    for batch in read_embeddings(path, columns, **options):
        incoming = batch.checked(lambda b: prepare(b.ids, b.vectors, b.attributes, b.dim, 1))
        ids += batch.ids
        documents += [each[each.any(axis=1)].tolist() for each in arrays_of(batch)]
        rows += incoming.batch.rows
    return ids, documents, rows


def lines(vectors=NESTED, ids=IDS):
    rows = zip(ids, vectors, YEARS, strict=True)
    return [json.dumps({"_id": id_, "emb": each, "year": year}) for id_, each, year in rows]


def table(path, vectors=NESTED, kind=None):
    pq.write_table(pa.table({"ID": IDS, "tokens": pa.array(vectors, kind), "year": YEARS}), path)


def safetensors(path, arrays, dtype="F32", **metadata):
    header, data = {"__metadata__": metadata}, b""
    for name, array in arrays.items():
        span = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": dtype, "shape": array.shape, "data_offsets": span}
        data += array.tobytes()
    header = json.dumps(header).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def npz(**arrays):
    return lambda path: np.savez_compressed(path, ids=IDS, year=YEARS, **arrays)


def structured(path):
    kinds = [("doc_ids", "U3"), ("x", "f4", (3, 4)), ("year", "i8"), ("mask", "?", (3,))]
    np.save(path, np.array(list(zip(IDS, PADDED, YEARS, MASK, strict=True)), kinds))


WRITERS = {
    "structured.npy": structured,
    "pages.parquet.gzip": table,
    "lists.parquet": table,
    "fixed.PARQUET": lambda path: table(path, kind=pa.large_list(pa.list_(pa.float32(), 4))),
    "lengths.npz": npz(vectors=FLAT.astype(">f2"), lengths=LENGTHS),
    "offsets.npz": npz(x=np.asfortranarray(FLAT), offsets=[0, 2, 3, 6, 8]),
    "padded.npz": npz(vectors=PADDED, lengths=LENGTHS),
    "masked.npz": npz(vectors=PADDED, attention_mask=MASK),
    "windows.jsonl": lambda path: path.write_bytes("\r\n \r\n".join(lines()).encode("utf-8-sig")),
    "zipped.jsonl.gz": lambda path: path.write_bytes(gzip.compress("\n".join(lines()).encode())),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_layout_gives_the_same_documents(tmp_path, name):
    WRITERS[name](tmp_path / name)
    expected = IDS, NESTED, [{"year": year} for year in YEARS]
    assert read(tmp_path / name) == expected
    data = (tmp_path / name).read_bytes()
    assert read(f"s3://bucket/{name}", opener=lambda _: io.BytesIO(data)) == expected


def test_one_tensor_a_document_is_keyed_by_id(tmp_path):
    halves = [(rows.view(np.uint32) >> 16).astype(np.uint16) for rows in DOCUMENTS]
    safetensors(tmp_path / "a.safetensors", dict(zip(IDS, halves, strict=True)), "BF16")
    np.savez(tmp_path / "a.npz", *DOCUMENTS)
    assert read(tmp_path / "a.safetensors")[:2] == (IDS, NESTED)
    assert read(tmp_path / "a.npz")[:2] == ([0, 1, 2, 3], NESTED)


def test_rows_without_ids_are_numbered_across_a_folder(tmp_path):
    np.save(tmp_path / "a.npy", FLAT[:5])
    np.save(tmp_path / "b.npy", FLAT[5])
    safetensors(tmp_path / "c.safetensors", {"anything": FLAT[6:]})
    (tmp_path / "_SUCCESS").touch()
    assert read(tmp_path)[:2] == (list(range(8)), FLAT[:, None].tolist())


@pytest.mark.parametrize("at", [0, 1, 3])
@pytest.mark.parametrize("bad", [None, [], [[1.0, 2.0, 3.0, np.nan]], [[0.0] * 4], [[1.0] * 5]])
def test_a_bad_row_is_named(tmp_path, bad, at):
    vectors = [bad if row == at else each for row, each in enumerate(NESTED)]
    table(tmp_path / "a.parquet", vectors)
    (tmp_path / "a.jsonl").write_text("\n".join(lines(vectors)))
    for name, place in {"a.parquet": f"row {at} ", "a.jsonl": f"line {at + 1}:"}.items():
        with pytest.raises(silo.InvalidInputError, match=f"{name}, {place}"):
            read(tmp_path / name, dim=4)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n".join(lines(ids=["a", "b", "c", 4])), "line 4: The rows before it have string ids"),
        ("\n".join(lines(ids=[1, 2.5, 3, 4])), "line 2: An id must be"),
        (lines()[0] + "\n\n{", "line 3: It is not a JSON object"),
        ('{"key": "a", "emb": [1]}', "no single id or _id column among 'key'"),
        ('{"id": "a", "x": [1.0], "y": [2.0]}', "any of 'x', 'y'"),
        ('{"id": "a", "text": "words"}', "no column of vectors"),
        ("\n", "it is empty"),
    ],
)
def test_what_is_ambiguous_is_refused(tmp_path, text, message):
    (tmp_path / "a.jsonl").write_text(text)
    with pytest.raises(silo.InvalidInputError, match=message):
        read(tmp_path / "a.jsonl")


def test_tokens_without_lengths_and_pickles_are_refused(tmp_path):
    np.savez(tmp_path / "a.npz", ids=IDS, vectors=FLAT)
    np.save(tmp_path / "a.npy", np.array(DOCUMENTS, object))
    with pytest.raises(silo.InvalidInputError, match="add an array `lengths`"):
        read(tmp_path / "a.npz")
    with pytest.raises(silo.InvalidInputError, match="pickled"):
        read(tmp_path / "a.npy")


def test_safetensors_metadata_may_list_the_ids(tmp_path):
    safetensors(tmp_path / "a.safetensors", {"x": FLAT[:4]}, ids=json.dumps(IDS), format="pt")
    assert read(tmp_path / "a.safetensors")[:2] == (IDS, FLAT[:4, None].tolist())


def test_arrays_that_could_be_misread_are_refused(tmp_path):
    np.save(tmp_path / "ids.npy", np.arange(4))
    np.savez(tmp_path / "two.npz", title_emb=FLAT, body_emb=FLAT)
    np.savez(tmp_path / "one.npz", doc1=FLAT)
    for name, message in {"ids.npy": "np.savez", "two.npz": "any of", "one.npz": "one doc"}.items():
        with pytest.raises(silo.InvalidInputError, match=message):
            read(tmp_path / name)
    assert len(read(tmp_path / "one.npz", Columns(vector="doc1"))[0]) == 8


def test_a_column_of_masks_marks_padding(tmp_path):
    columns = {"id": IDS, "emb": PADDED.tolist(), "attention_mask": (MASK + 0).tolist()}
    pq.write_table(rows := pa.table(columns), tmp_path / "a.parquet")
    (tmp_path / "a.jsonl").write_text("\n".join(map(json.dumps, rows.to_pylist())))
    assert read(tmp_path / "a.parquet")[1] == read(tmp_path / "a.jsonl")[1] == NESTED


def test_ids_and_missing_values_as_other_tools_write_them(tmp_path):
    def ids_of(given, **columns):
        (tmp_path / "a.jsonl").write_text("\n".join(lines(ids=given)))
        return read(tmp_path / "a.jsonl", Columns(**columns))[0]

    assert repr(ids_of([1.0, 2.0, 3, 4])) == "[1, 2, 3, 4]"
    odd = [1, {"$oid": "65a"}, 2**64, "007"]
    assert ids_of(odd, string_ids=True) == ["1", "65a", str(2**64), "007"]
    for given in (odd, [1, 2, 3, 2**64], [1, 2, 3, "d"]):
        with pytest.raises(silo.InvalidInputError, match="--string-ids"):
            ids_of(given)
    with pytest.raises(silo.InvalidInputError, match="An id must be"):
        ids_of([1, 2, 3, 2.0**53])
    (tmp_path / "a.jsonl").write_text('{"id":1,"v":[1],"c":"a"}\n{"id":2,"v":[1],"c":NaN}')
    assert read(tmp_path / "a.jsonl")[2] == [{"c": "a"}, {"c": None}]


@pytest.mark.parametrize("name", ["lists.parquet", "lengths.npz", "windows.jsonl"])
def test_columns_can_be_left_out(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    assert read(path, Columns(ignored=("Year",))) == (IDS, NESTED, [{}] * 4)
    with pytest.raises(silo.InvalidInputError, match="no column 'yaer'"):
        read(path, Columns(ignored=("yaer",)))
    no_ids = ("ids" if name.endswith("npz") else "id",)
    with pytest.raises(silo.InvalidInputError, match="--first-id"):
        read(path, Columns(ignored=no_ids))
    ids, _, rows = read(path, Columns(ignored=no_ids, numbering=True))
    assert (ids, rows[3]) == ([0, 1, 2, 3], {"year": 2023})


@pytest.mark.parametrize("name", ["lists.parquet", "lengths.npz", "zipped.jsonl.gz"])
def test_a_file_cut_short_is_refused(tmp_path, name):
    WRITERS[name](tmp_path / name)
    data = (tmp_path / name).read_bytes()
    for size in (5, len(data) // 2, len(data) - 3):
        with pytest.raises(silo.InvalidInputError, match=f"Cannot read {name}"):
            read(name, opener=lambda _, size=size: io.BytesIO(data[:size]))


@pytest.mark.parametrize("name", ["lists.parquet", "lengths.npz"])
def test_damage_anywhere_is_a_silo_error(tmp_path, name):
    WRITERS[name](tmp_path / name)
    data, refused = (tmp_path / name).read_bytes(), 0
    for at in range(0, len(data), 5):
        damaged = io.BytesIO(data[:at] + bytes([data[at] ^ 0x11]) + data[at + 1 :])
        try:
            list(read_embeddings(name, opener=lambda _, damaged=damaged: damaged))
        except silo.InvalidInputError:
            refused += 1
    assert refused > 40
