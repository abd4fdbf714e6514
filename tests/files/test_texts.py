import pytest

import silo
from silo.files.columns import Columns
from silo.files.texts import read_texts

CSV = 'id,text,year\n007,"a, ""b""",2020\n1e3,é,\n'
EXPECTED = [("007", {"text": 'a, "b"', "year": 2020}), ("1e3", {"text": "é", "year": None})]


@pytest.fixture
def read(tmp_path):
    def read(data, name="a.csv", **columns):
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else data.encode())
        batches = read_texts(str(tmp_path / name), Columns(**{"text": ()} | columns))
        return [pair for batch in batches for pair in zip(batch.ids, batch.attributes, strict=True)]

    return read


@pytest.mark.parametrize(
    "text",
    [
        CSV,
        "\ufeff" + CSV.replace("\n", "\r\n,,\r\n\r\n"),
        CSV.replace("\n", "\r"),
        'sep=;\nID;Text;year;;\n007;"a, ""b""";2020;;\n1e3;é;;;',
        '_id\tBody\tyear\n007\ta, "b"\t2020\n1e3\té\t\n',
        ' id | text | year \n 007 | a, "b" | 2020\n1e3 | é | \n',
        "Texts, as of May,,\n\n" + CSV,
        'id,text,year\n007,"a, ""b""",2020\n\ufeffid,text,year\n1e3,é,NA\n',
    ],
)
def test_csv_as_people_save_it(read, text):
    assert read(text) == EXPECTED


def test_json_lines_as_people_save_them(read):
    text = '\ufeff{"ID": "007", "Text": "a, \\"b\\"", "year": 2020}\r\n\r\n'
    assert read(text + '{"year": null, "text": "é", "ID": "1e3"}', "a.JSONL") == EXPECTED


def test_a_title_is_encoded_once_with_its_text(read):
    rows = read("title,text\nA,Apples\n1984,\nB,B c\n,d\n")
    assert [row["text"] for _, row in rows] == ["A\nApples", "1984", "B c", "d"]
    assert rows[1] == (1, {"title": "1984", "text": "1984"})
    assert read("title,text\nA,b", text=("text",)) == [(0, {"title": "A", "text": "b"})]
    assert read('{"_id": 1, "title": "", "text": ""}', "a.jsonl")[0][1]["text"] == ""


def test_a_header_may_be_wrapped_and_a_first_row_may_lack_its_text(read):
    assert read('"A title\nid,text,"Year\r\n(first)"\n1,a,2') == [
        ("1", {"Year (first)": 2, "text": "a"})
    ]
    rows = read('{"title": "A"}\n{"title": "B", "text": "c"}', "a.jsonl")
    assert [row["text"] for _, row in rows] == ["A", "B\nc"]


def test_columns_can_be_left_out(read):
    options = {"id": "url", "text": ("q",), "ignored": ("id", "text")}
    expected = [("u", {"text": "b"})]
    assert read("id,url,text,q\n1,u,a,b", **options) == expected
    assert read('{"id": 1, "url": "u", "text": "a", "q": "b"}', "a.jsonl", **options) == expected
    with pytest.raises(silo.InvalidInputError, match="no column 'yaer'"):
        read(CSV, ignored=("yaer",))


def test_long_cells_and_unquoted_tabs(read):
    assert read(f"text\n{'a' * 200_000}")[0][1] == {"text": "a" * 200_000}
    rows = read('id\ttext\n1\t"Hi," she said\n2\t"open\n3\tc', "a.tsv")
    assert [row["text"] for _, row in rows] == ['"Hi," she said', '"open', "c"]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "-20", "#DIV/0!"], [1, -20, None]),
        (["TRUE", "false"], [True, False]),
        (["1.5", "1,234.25", "2E+03"], [1.5, 1234.25, 2000.0]),
        (["1,5", "1.234,25", "1,234"], [1.5, 1234.25, 1.234]),
        (["1.234", "2"], None),
        (["1,234"], None),
        (["12", "007"], None),
        (["+4912", "12"], None),
        (["192.168.100.200"], None),
        (["12345678901234567890"], None),
        (["NA", "None"], None),
        (["01/02/2024"], None),
    ],
)
def test_a_column_has_a_type_only_beyond_doubt(read, cells, values):
    found = [row["x"] for _, row in read("text;x\n" + "".join(f"a;{cell}\n" for cell in cells))]
    assert repr(found) == repr(values or cells)


@pytest.mark.parametrize(
    ("data", "name", "message"),
    [
        (CSV + "3,a, b,2020\n", "a.csv", "line 4: The header has 3 cells, and this has 4"),
        (CSV + '3,"a\nb",1\n4,c\n', "a.csv", "line 6: The header has 3 cells, and this has 2"),
        (CSV + '3,"open,2020\n4,b,1\n', "a.csv", "line 4: Its quotes do not pair up"),
        (CSV + "Total,,2020\n", "a.csv", "line 4: It has no text"),
        (CSV + ",a,2020\n", "a.csv", "line 4: It has no 'id'"),
        (CSV.encode("utf-16"), "a.csv", "Save it as UTF-8"),
        (CSV.encode("cp1252"), "a.csv", "Save it as UTF-8"),
        ("key,kind,words\n1,note,a\n2,abstract,b\n3,note,c\n", "a.csv", "'kind', 'words'. Name"),
        ("id,text,x,x\n1,a,b,c\n", "a.csv", "same name"),
        ("", "a.csv", "it is empty"),
        ("\n", "a.jsonl", "it is empty"),
        ('[\n{"text": "a"}]', "a.json", "line 1: It starts a JSON array"),
        ('{"text": ["a"]}', "a.jsonl", r"line 1: Its 'text' is \['a'\], not text"),
        ('{"text": "a"}\n{"id": 1, "text": "b"}', "a.jsonl", "line 2: It has an id"),
        (CSV, "a.txt", "Give texts as"),
    ],
)
def test_what_is_ambiguous_is_refused(read, data, name, message):
    with pytest.raises(silo.InvalidInputError, match=message):
        read(data, name)
