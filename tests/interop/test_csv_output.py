"""Empty text and null stay apart in CSV, and printed values mean what the stored ones do."""

import csv
import io
import json

import pytest

TYPED = "id long, s string, b binary, n long, day date, paid boolean, tags array<long>"
QUOTED_EMPTY = 'id,s,b,n,day,paid,tags\n1,"","","","","",""\n2,,,,,,\n'
NULLS = dict.fromkeys(["s", "b", "n", "day", "paid", "tags"])


def test_a_quoted_empty_field_is_empty_text_or_binary_and_otherwise_null(freshlake):
    freshlake("ingest", "t", "-", "--schema", TYPED, stdin=QUOTED_EMPTY)
    expected = [{"id": 1, **NULLS, "s": "", "b": ""}, {"id": 2, **NULLS}]
    assert freshlake.scan("t", by="id") == expected


def test_an_empty_null_flag_makes_a_quoted_empty_field_null(freshlake):
    freshlake("ingest", "t", "-", "--schema", TYPED, "--null", "", stdin=QUOTED_EMPTY)
    assert freshlake.scan("t", by="id") == [{"id": 1, **NULLS}, {"id": 2, **NULLS}]


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_quoted_empty_field_does_not_change_the_inferred_type(freshlake, ending):
    freshlake.write("in.csv", 'id,n,s\n1,"",""\n2,,\n3,"5",x\n'.replace("\n", ending))
    freshlake("ingest", "t", "in.csv")
    found = [(row["n"], row["s"]) for row in freshlake.scan("t", by="id")]
    assert found == [(None, ""), (None, None), (5, "x")]


def test_csv_prints_quotes_for_empty_text_and_nothing_for_null(freshlake):
    freshlake.write("in.jsonl", [{"id": 1, "s": "", "b": ""}, {"id": 2}])
    freshlake("ingest", "t", "in.jsonl", "--schema", "id long, s string, b binary")
    assert freshlake("scan", "t", "-o", "csv").stdout.splitlines() == ["id,s,b", '1,"",""', "2,,"]


FORMULAS = ["=1+1", "+1", "-1", "@SUM(A1)", "\tx", "\rx", " =1", "\n=1", "\u00a0=1"]
FULL_WIDTH_FORMULAS = ["＝1", "＋1", "－1", "＠x", "\u3000＝1"]
HARMLESS = ["a", "a=b", "a,b", 'say "a"', '""', "a\nb", "a\r\nb", " a ", "007", "12", "'a", "a;=1"]


def ingest_texts(freshlake, texts):
    rows = [{"id": number, "v": text} for number, text in enumerate(texts)]
    freshlake("ingest", "t", freshlake.write("in.jsonl", rows), "--schema", "id long, v string")
    return rows


def copy_through_csv(freshlake, schema):
    printed = freshlake("scan", "t", "-o", "csv").raw
    freshlake("ingest", "copy", "-", "--format", "csv", "--schema", schema, stdin=printed)


@pytest.mark.parametrize(
    "texts",
    [["", None], HARMLESS, FORMULAS + FULL_WIDTH_FORMULAS],
    ids=["empty and null", "punctuation", "formulas"],
)
def test_printed_csv_reads_back_the_same(freshlake, texts):
    rows = ingest_texts(freshlake, texts)
    copy_through_csv(freshlake, "id long, v string")
    assert freshlake.scan("copy", by="id") == rows


@pytest.mark.parametrize("names", [["a"], ["a", "b"]], ids=["one column", "two columns"])
def test_a_row_of_only_blank_texts_reads_back(freshlake, names):
    rows = [dict.fromkeys(names, text) for text in ["x", "", " ", "\t", "\n", "y"]]
    schema = ", ".join(f"{name} string" for name in names)
    freshlake("ingest", "t", freshlake.write("in.jsonl", rows), "--schema", schema)
    copy_through_csv(freshlake, schema)
    assert freshlake.scan("copy") == rows


def spreadsheet_rows(freshlake):
    """The printed cells: a quoted one is text, and any other must be a number or empty."""
    printed = freshlake("scan", "t", "-o", "spreadsheet").stdout
    return list(csv.reader(io.StringIO(printed, newline=""), quoting=csv.QUOTE_NONNUMERIC))


def test_spreadsheet_puts_an_apostrophe_before_a_formula(freshlake):
    texts = FORMULAS + FULL_WIDTH_FORMULAS
    ingest_texts(freshlake, texts)
    assert [text for _, text in spreadsheet_rows(freshlake)[1:]] == ["'" + text for text in texts]


def test_spreadsheet_quotes_other_text_unchanged(freshlake):
    ingest_texts(freshlake, HARMLESS)
    assert [text for _, text in spreadsheet_rows(freshlake)[1:]] == HARMLESS


def test_spreadsheet_treats_the_header_as_text_and_has_no_byte_order_mark(freshlake):
    freshlake("ingest", "t", freshlake.write("in.jsonl", [{"id": 1, "@a": "", "-b": None}]))
    printed = freshlake("scan", "t", "-o", "spreadsheet").stdout
    assert printed.splitlines() == ['"id","\'@a","\'-b"', '1,"",']


def test_spreadsheet_leaves_negative_numbers_as_numbers(freshlake):
    schema = "n long, x double, price decimal(9,2), code string"
    freshlake("ingest", "t", "-", "--schema", schema, stdin="n,x,price,code\n-1,-0.5,-19.99,-1\n")
    assert spreadsheet_rows(freshlake)[1] == [-1, -0.5, -19.99, "'-1"]


def test_spreadsheet_treats_a_variants_text_as_text(freshlake):
    freshlake.write("in.jsonl", [{"v": "=1+1"}])
    freshlake("ingest", "t", "in.jsonl", "--schema", "v variant")
    [cell] = spreadsheet_rows(freshlake)[1]
    assert "=1+1" in cell and not cell.startswith("=")


NESTED_VARIANTS = {
    "array<variant>": [{"k": 1}, "s", None],
    "map<string,variant>": {"a": {"k": 1}},
    "struct<a: variant, n: long>": {"a": {"k": 1}, "n": 2},
    "array<struct<a: array<variant>>>": [{"a": [{"k": 1}]}],
}


@pytest.mark.parametrize("declared", NESTED_VARIANTS)
@pytest.mark.parametrize("form", ["jsonl", "csv", "spreadsheet", "table"])
def test_a_nested_variant_prints_as_json(freshlake, declared, form):
    value = NESTED_VARIANTS[declared]
    freshlake.write("in.jsonl", [{"v": value}])
    freshlake("ingest", "t", "in.jsonl", "--schema", f"v {declared}")
    printed = freshlake("scan", "t", "-o", form)
    if form == "jsonl":
        assert printed.rows == [{"v": value}]
    elif form == "table":
        assert '{"k":1}' in printed.stdout.replace(" ", "")
    else:
        [row] = csv.DictReader(io.StringIO(printed.stdout))
        assert json.loads(row["v"]) == value
