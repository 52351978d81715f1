import csv
import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from eigenlens.errors import InputError
from eigenlens.tools.table import read_table
from eigenlens.utils import spreadsheet
from eigenlens.utils.number_parsing import parse_column, parse_number
from eigenlens.utils.spreadsheet import read_spreadsheet

TEXTBOOK_CSV = "x,y\n1,6\n2,8\n3,4\n4,5\n5,3\n6,4\n"


@pytest.fixture
def write_csv(tmp_path):
    def write_text(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write_text


def test_cli_matches_textbook_example(cli, write_csv):
    [result] = cli("pca", "table", write_csv(TEXTBOOK_CSV), "--json").objects
    assert result["means"] == [3.5, 5]
    assert_allclose(result["covariance"], [[3.5, -2.4], [-2.4, 3.2]])
    assert_allclose(result["eigenvalues"], [5.755, 0.945], atol=5e-4)
    assert_allclose(result["eigenvectors"][0], [0.7288, -0.6847], atol=1e-4)
    assert_allclose(result["projections"][0], [-2.5068, -0.9829], atol=1e-4)
    printed = cli("pca", "table", write_csv(TEXTBOOK_CSV)).stdout
    assert all(part in printed for part in ("Means", "-2.4", "5.75468", "0.728827", "-2.50677"))


def test_standardize_uses_correlation_matrix(cli, write_csv):
    path = write_csv("x,y,same\n1,600,7\n2,800,7\n3,400,7\n4,500,7\n5,300,7\n6,400,7\n")
    [result] = cli("pca", "table", path, "--standardize", "-k", "0.9", "--json").objects
    correlation = 2.4 / math.sqrt(3.5 * 3.2)
    assert_allclose(result["eigenvalues"], [1 + correlation, 1 - correlation])
    assert_allclose(result["means"], [3.5, 500, 7])


@pytest.mark.parametrize(
    "text",
    [
        "name,a,b\nÅs,1.5,-2000\nBo,2.25,3\nCy,4,5\n",
        "\ufeffname;a;b\r\nÅs;1,5;-2.000\r\nBo;2,25;3\r\nCy;4;5\r\n",
        "Survey, spring;;\n;;\nname;a;b\nÅs;1,5;-2000\n;;\nBo;2,25;3\nCy;4;5\n;;\n",
        "Survey\nname\ta\tb\rÅs\t1.5\t\u22122\u202f000\rBo\t2.25\t3\rCy\t4\t5",
        'sep=,\nname, a, b,\nÅs, 1.5, "(2,000)",\nBo, 2.25, 3,\nCy, 4, 5,\n',
        'name,a,b\nÅs,"1,5",-2e3\nBo,"2,25",3\nCy,4,5\n',
        ",name,a,b\n0,Ås,150%,-$2000\n1,Bo,225%,$3\n2,Cy,400%,$5\n",
        "name,a,b,notes\nÅs,1.5,2000-,\nBo,2.25,3,\nCy,4,5,\nTotal,7.75,-1992,\n",
        "Saved:,today,,\n,,,\nname,a,b,kind\nÅs,1.5,-2000,x\nBo,2.25,3,y\nCy,4,5,z\n",
    ],
)
def test_csv_dialects_parse_to_same_table(write_csv, text):
    table = read_table(write_csv(text))
    assert table.columns == ["a", "b"]
    assert table.values.tolist() == [[1.5, -2000], [2.25, 3], [4, 5]]
    assert list(dict(table.text_columns)["name"]) == ["Ås", "Bo", "Cy"]


@pytest.mark.parametrize("summary_rows", ["Total,9\nAverage,3", "Mean,3\nMax,6\nStd dev,2.65", "Total,9"])
def test_trailing_summary_rows_are_excluded(write_csv, summary_rows):
    assert read_table(write_csv(f"firm,a\nAcme,1\nBolt,2\nMax,6\n{summary_rows}\n")).values.tolist() == [[1], [2], [6]]


def test_row_labeled_total_with_other_values_is_kept(write_csv):
    assert len(read_table(write_csv("firm,a\nAcme,1\nBolt,2\nTotal,9\n")).values) == 3


@pytest.mark.parametrize("text", ["1,6\n2,8\n3,4\n", "1,6,oak\n2,8,elm\n3,4,oak\n", "1;6,0\n2;8,0\n3;4,0\n"])
def test_headerless_first_row_is_kept(write_csv, text):
    assert read_table(write_csv(text)).values.tolist() == [[1, 6], [2, 8], [3, 4]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("Title\n\nx,y\n1,6\n2,\n3,4\n", "row 5, column 'y': a number is missing"),
        ("x,y\n1,6\n2\n3,#N/A\n", r"row 3, column 'y': a number is missing \(and 1 more\)"),
        ("x,y\n1,6\n2,eight\n3,4\n", "row 3, column 'y': 'eight' is not a number"),
        ("x,y\n1,6\n2,1e999\n3,4\n", "row 3, column 'y'"),
        ("x;y\n1.250;6\n2.500;8\n", "row 2, column 'x'.*--decimal"),
        ('x,y\n"1,250",6\n"2,500",8\n', "--decimal"),
        ("town,2019,2020\nAs,1,2\nBo,3,5\n", "--header or --no-header"),
        ("2019,2020,2021\n1,2,7\n3,5,1\n", "--header or --no-header"),
        ("x\n1,5\n2,5\n3,5\n", "--header or --no-header"),
        ('x,y\n1,6\n"2,8\n3,4\n', "line 3: a quoted cell"),
        ("a,b\nx,y\nz,w\n", "no column holds numbers"),
        ("x,y\n1,6\n", "two rows"),
        ("\n,,\n", "is empty"),
    ],
)
def test_parse_errors_name_location_and_cause(write_csv, text, message):
    with pytest.raises(InputError, match=message):
        read_table(write_csv(text))


def test_options_resolve_ambiguous_input(write_csv):
    assert read_table(write_csv("x;y\n1.250;6\n2.500;8\n"), decimal=",").values[0, 0] == 1250
    assert read_table(write_csv("x;y\n1.250;6\n2.500;8\n"), decimal=".").values[0, 0] == 1.25
    assert read_table(write_csv("town,2019,2020\nAs,1,2\nBo,3,5\n"), header=True).columns == ["2019", "2020"]
    assert read_table(write_csv(TEXTBOOK_CSV), text=["x"]).columns == ["y"]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16", "utf-16-le"])
def test_non_utf8_input_requires_encoding_option(cli, write_csv, encoding):
    path = write_csv("größe,b\n1,2\n3,5\n", encoding)
    assert "--encoding" in cli("pca", "table", path, status=1).stderr
    assert cli("pca", "table", path, "--encoding", encoding, "--json").objects[0]["columns"] == ["größe", "b"]


def test_formulas_and_control_characters_are_escaped(cli, write_csv, tmp_path):
    path, output = write_csv("=name,code,x\n=1+1,007,1\n\x1b[2J,010,3\n"), tmp_path / "out.csv"
    assert "\\x1b[2J" in cli("pca", "table", path).stdout
    cli("pca", "table", path, "-o", output)
    rows = list(csv.reader(output.read_text().splitlines()))
    assert rows[:2] == [["'=name", "code", "PC1"], ["'=1+1", "007", "-1.0"]]


def test_rows_keep_line_numbers(write_csv):
    rows = read_spreadsheet(write_csv('Labels\n\npath;label\n"a\nb.jpg";x,y\n\nc.jpg\n')).rows
    assert rows == [(3, ["path", "label"]), (4, ["a\nb.jpg", "x,y"]), (7, ["c.jpg", ""])]


def test_file_over_size_limit_is_rejected(write_csv, monkeypatch):
    monkeypatch.setattr(spreadsheet, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="past the limit"):
        read_spreadsheet(write_csv(TEXTBOOK_CSV))


@given(st.lists(st.floats(-1e12, 1e12), min_size=1, max_size=5), st.sampled_from(["", ",.4f", "e"]))
def test_formatted_numbers_round_trip(values, format_spec):
    cells = [format(value, format_spec) for value in values]
    expected = [float(cell.replace(",", "")) for cell in cells]
    assert parse_column(cells, ".").tolist() == expected
    assert parse_column([cell.translate(str.maketrans(".,", ",.")) for cell in cells], ",").tolist() == expected


@given(st.text("0123456789.,-+e", max_size=6), st.sampled_from(".,"))
def test_parse_column_agrees_with_parse_number(cell, decimal):
    np.testing.assert_equal(parse_column([cell], decimal)[0], parse_number(cell, decimal))
