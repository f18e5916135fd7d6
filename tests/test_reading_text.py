"""Text tables: every ordinary form gives the values written, and the rest a one-line error."""

import csv
import itertools
import os
import threading
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from highline.cli.reading import read_data, read_spectrum, read_vector
from highline.tables.formats import read_table
from highline.tables.source import opened

FIXTURES = Path(__file__).parent / "fixtures" / "tables"
VALUES = np.exp(3 * np.random.default_rng(0).normal(size=(5, 5)))
DIALECTS = [
    (",", "."),
    (",", ","),
    (";", "."),
    (";", ","),
    ("\t", "."),
    ("\t", ","),
    (" ", "."),
    ("|", "."),
]
TITLES = ["", "My results\n", "Eigenvalues of run 3, sorted\n\n", "# 1.5, 2.5\n"]


@pytest.fixture
def saved(tmp_path):
    def save(content):
        path = tmp_path / "table.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return path

    return save


def assert_same(got, expected):
    assert_array_equal(got, np.array(expected, dtype=float), strict=True)


def refusal(read, path, *arguments, **options):
    notes = []
    with pytest.raises(ValueError, match=path.name) as caught:
        read(path, *arguments, note=notes.append, **options)
    assert not notes
    assert len(str(caught.value).splitlines()) == 1
    return str(caught.value)


def written_by_pandas(values, separator, decimal, layouts):
    quotings = (csv.QUOTE_MINIMAL, csv.QUOTE_ALL)
    for (header, index), quoting in itertools.product(layouts, quotings):
        frame = pd.DataFrame(values)
        if header == "names":
            frame.columns = [f"Feature {i}" for i in frame.columns]
        if index == "names":
            frame.index = [f"PC{i}" for i in frame.index]
        text = frame.to_csv(
            sep=separator, decimal=decimal, header=bool(header), index=bool(index), quoting=quoting
        )
        yield from (title + text for title in TITLES)


@pytest.mark.parametrize(("separator", "decimal"), DIALECTS)
@pytest.mark.parametrize("values", [VALUES[:, :1], VALUES[:1], VALUES], ids=["col", "row", "cov"])
def test_spectra_from_pandas(saved, separator, decimal, values):
    layouts = set(itertools.product([None, "numbers", "names"], repeat=2))
    layouts -= {("numbers", None) if values.shape[1] == 1 else (None, "numbers")}  # in doubt
    for text in written_by_pandas(values, separator, decimal, layouts):
        assert_same(read_spectrum(saved(text)), values.squeeze())


@pytest.mark.parametrize(("separator", "decimal"), DIALECTS)
def test_data_from_pandas(saved, separator, decimal):
    layouts = [(None, None), *itertools.product(["numbers", "names"], [None, "numbers", "names"])]
    for text in written_by_pandas(VALUES, separator, decimal, layouts):
        features, labels = read_data(saved(text), "Feature 1" if "Feature" in text else "1")
        assert_same(features, VALUES[:, [0, 2, 3, 4]])
        assert_same(labels, VALUES[:, 1])


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ", "])
@pytest.mark.parametrize("header", ["a b y d e", "run 3\na,b,y,d,e"])
def test_the_header_of_savetxt_names_the_columns(tmp_path, delimiter, header):
    path = tmp_path / "table.txt"
    np.savetxt(path, VALUES, delimiter=delimiter, header=header, footer="end")
    assert_same(read_data(path, "y")[1], VALUES[:, 2])
    assert_same(read_data(path, "last", header=True)[1], VALUES[:, 4])
    assert_same(read_spectrum(path), VALUES)


@pytest.mark.parametrize("path", sorted(FIXTURES.glob("[!.]*")), ids=lambda path: path.name)
def test_the_forms_that_spreadsheets_write(path):
    features, labels = read_data(path, "y")
    assert_same(features, [[1.5, -70.25, 1200], [1.75, 80.5, 3], [1.625, 1234.5, 25000]])
    assert_same(labels, [1, 0, 1])


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_encodings_and_line_ends(saved, encoding, end):
    text = end.join(["x,Größe", "1.5,2", "2.5,3"])
    assert_same(read_data(saved(text.encode(encoding)), "größe")[1], [2, 3])


@pytest.mark.parametrize(
    "text",
    [
        "1234.5\n2\n-0.25",
        "  1234.5   2\t-.25  \n",
        "1234.5, 2, -0.25,\n",
        "1,234.5\n2\n−0.25\n",
        "1.234,5\n2\n-0,25\n",
        "1\u00a0234,5\n2\n-0,25\n",
        "1'234.5;2;-0.25\n",
        "1234,5 2 -0,25\n",
        "1.2345D+03\n2.\n-2.5E-01\n",
        "```\n1234.5 # largest\n% aside\n2\n   \n-0.25\n```\n\n",
        'Report 2024\n""\neigenvalue\n1234.5\n2\n-0.25\n',
        "Date:,2024,\nk,value,Remarks\n1,1234.5,checked\n2,2,\n3,-0.25,too small\n",
        "index,0\n7,1234.5\n3,2\n5,-0.25\n",
        ",0.0\n0.0,1234.5\n1.0,2.0\n2.0,-0.25\n",
        ",1,2,3\n1,1234.5,2,-0.25\n",
        " (1.2345e+03+0.000e+00j)\n (2.000e+00-0.000e+00j)\n (-2.500e-01+0.000e+00j)\n",
        "1234.5+0i\n2+0i\n-0.25+0i\n",
        "Table 1\nPC1 1234.5\nPC2 2\nPC3 -0.25\n",
        "Run 3\nname value\nAge 1234.5\nMass 2\nHeight -0.25\n",
        '"1" 1234.5 2 -0.25\n',
        '"2019","2020","2021"\n1234.5,2,-0.25\n',
        "Rows: 3\nPC1 1234.5\nPC2 2\nPC3 -0.25\n",
        "k, value 1\nItem no 1, 1234.5\nItem no 2, 2\nItem no 3, -0.25\n",
        "value\tnotes\n1234,5\t\n2\tok\n-0,25\ttoo small\n",
        ",,0\n,2020-01-01,1234.5\n,2020-01-02,2\n,2020-01-03,-0.25\n",
        "eigenvalues,1234.5,2,-0.25\n",
        '"x"\n"1" 1234.5\n"2" 2\n"3" -0.25\n',
    ],
)
def test_vectors_as_people_type_them(saved, text):
    assert_same(read_vector(saved(text)), [1234.5, 2, -0.25])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("7\n", [7]),
        ("1\n2\n3\n", [1, 2, 3]),
        ("eigenvalue\n0\n0.5\n", [0, 0.5]),
        ("eigenvalue;\n0;\n0,5;\n", [0, 0.5]),
        ("Feature 1\n0.0\n0.5\n", [0, 0.5]),
        ("0.0,3,51\n", [0, 3, 51]),
        ("1,0.5,0.25\n", [1, 0.5, 0.25]),
        ("1,2,4\n", [1, 2, 4]),
        ('"x"\n0\n2.5\n1.5\n', [0, 2.5, 1.5]),
        ("alpha 3\nbeta 2.5\n", [3, 2.5]),
        ("Run 3\nRest 2.5\nRun 1\n", [3, 2.5, 1]),
        ("1.234\n17\n", [1.234, 17]),
        ("Date:\t2024-05-01\nRows:\t5\n\nFeature 0\n2,0\n18,4\n", [2, 18.4]),
        ("Eigenwert\n\n4,5\n\n2,25\n", [4.5, 2.25]),
        ("2,5\n0,05\n", [2.5, 0.05]),
        ("0,5\n0,25\n0,125\n", [0.5, 0.25, 0.125]),
        ("Eigenwert\n4,5\n2,25\n1,5\n", [4.5, 2.25, 1.5]),
        ("k,value\n1,5\n2,3\n3,1\n", [5, 3, 1]),
        ("k,value\n1,324.5\n2,175.25\n3,100.5\n", [324.5, 175.25, 100.5]),
        ("0,324.5\n1,175.25\n2,100.5\n", [324.5, 175.25, 100.5]),
        ("value\n2,324.5\n1,175.25\n", [2324.5, 1175.25]),
        ("1,000,000.5\n2,324.5\n1,175.25\n", [1000000.5, 2324.5, 1175.25]),
        ("day value\n2020-01-01 444,25\n2020-01-02 498,5\n", [444.25, 498.5]),
        ("1.250\n2.125\n", [1.25, 2.125]),
        ("1,0,0\n0,2,0\n0,0,3\n", np.diag([1, 2, 3])),
        ("1 2 3\n2 9 1\n3 1 20\n", [[1, 2, 3], [2, 9, 1], [3, 1, 20]]),
        ("0,1\n2,1\n1,2.5\n", [[2, 1], [1, 2.5]]),
    ],
)
def test_evidence_in_the_file_settles_a_doubt(saved, text, expected):
    assert_same(read_spectrum(saved(text)), expected)


@pytest.mark.parametrize(
    ("text", "option", "readings"),
    [
        ("0\n2.5\n1.5\n", "header", {True: [2.5, 1.5], False: [0, 2.5, 1.5]}),
        ("0,2.5,1.5\n", "index", {True: [2.5, 1.5], False: [0, 2.5, 1.5]}),
        ("1,2.5,1.5\n", "index", {True: [2.5, 1.5], False: [1, 2.5, 1.5]}),
        ("1,40,30,20\n", "index", {True: [40, 30, 20], False: [1, 40, 30, 20]}),
        ("seed 42\nPC1 2.5\nPC2 1.5\n", "header", {True: [2.5, 1.5], False: [42, 2.5, 1.5]}),
        ("1.200\n7\n", "decimal", {"comma": [1200, 7], "point": [1.2, 7]}),
        ("0;3;51\n", "index", {True: [3, 51], False: [0, 3, 51]}),
        ("0 5 2.5\n", "index", {True: [5, 2.5], False: [0, 5, 2.5]}),
        ("1 2\n2 5\n", "index", {True: [2, 5], False: [[1, 2], [2, 5]]}),
        ("1,5\n", "decimal", {"comma": [1.5], "point": [1, 5]}),
        ("1,5\n2,3\n3,1\n", "decimal", {"comma": [1.5, 2.3, 3.1], "point": [5, 3, 1]}),
        ("A 1,5\nB 2,3\n", "decimal", {"comma": [1.5, 2.3], "point": [5, 3]}),
        ('"1,234"\n7\n', "decimal", {"comma": [1.234, 7], "point": [1234, 7]}),
        ("1.234;7\n", "decimal", {"comma": [1234, 7], "point": [1.234, 7]}),
    ],
)
def test_a_doubt_is_refused_until_its_flag_settles_it(saved, text, option, readings):
    path = saved(text)
    message = refusal(read_spectrum, path)
    assert "line 1" in message
    assert f"--{option}" in message
    for choice, expected in readings.items():
        assert_same(read_spectrum(path, **{option: choice}), expected)


def test_an_index_beside_hundreds_is_not_taken_for_thousands(saved):
    path = saved("1,324.5\n2,175.25\n3,100.5\n")
    assert "--decimal point if it separates cells" in refusal(read_spectrum, path)
    assert_same(read_spectrum(path, decimal="point"), [324.5, 175.25, 100.5])
    path = saved("value\n3,324.5\n2,175.25\n1,100.5\n")
    assert_same(read_spectrum(path, decimal="point"), [3324.5, 2175.25, 1100.5])


@pytest.mark.parametrize(
    "title", ["Spectrum\n\n", "Spectrum\n", "Date: 2024-05-01\n", "Rows:\t3\n"]
)
def test_a_title_does_not_make_two_cells_one_number(saved, title):
    path = saved(title + "0,29\n1,15\n2,16\n")
    assert "--decimal" in refusal(read_spectrum, path)
    assert_same(read_spectrum(path, decimal="point"), [29, 15, 16])
    assert_same(read_spectrum(path, decimal="comma"), [0.29, 1.15, 2.16])


@pytest.mark.parametrize("title", ["My results", "Table 1", "my results", "Report,,", "MNIST"])
def test_a_title_is_not_mistaken_for_the_header_above_the_header_of_pandas(saved, title):
    path = saved(f"{title}\n0\n2.5\n1.5\n")
    assert "--header" in refusal(read_spectrum, path)
    assert_same(read_spectrum(path, header=True), [2.5, 1.5])
    assert_same(read_spectrum(path, header=False), [0, 2.5, 1.5])


@pytest.mark.parametrize("values", [np.sort(VALUES[0]), [2.0, 3.5], [40, 30, 20]])
def test_a_word_above_the_header_of_pandas_is_in_doubt(saved, values):
    path = saved("Eigenvalues\n" + pd.DataFrame(values).to_csv(index=False))
    assert "line 2: this line could be a header" in refusal(read_spectrum, path)
    assert_same(read_spectrum(path, header=True), values)


def test_a_word_above_a_symmetric_table_is_in_doubt(saved):
    path = saved("Covariance\n5,1\n1,7\n")
    assert "--decimal" in refusal(read_spectrum, path)
    assert_same(read_spectrum(path, decimal="point"), [[5, 1], [1, 7]])


@pytest.mark.parametrize(
    ("flag", "layout"),
    [
        ("header", {"header": ["400", "410", "420"], "index": False}),
        ("index", {"header": False}),
        ("index", {"header": ["a", "b", "c"], "index_label": "sample_id"}),
    ],
)
def test_numbers_that_label_a_data_set_are_in_doubt(saved, flag, layout):
    random = np.random.default_rng(0)
    frame = pd.DataFrame(random.normal(size=(40, 3)), random.permutation(50)[:40])
    path = saved(frame.to_csv(**layout))
    assert f"--{flag}" in refusal(read_data, path, "last")
    assert_same(np.column_stack(read_data(path, "last", **{flag: True})), frame)


@pytest.mark.parametrize("form", ["%g", "%.3f", "%.18e"])
def test_orderly_data_is_not_in_doubt(tmp_path, form):
    x = np.arange(8, 48) / 4
    for values in np.c_[x, 2 * x, 4 * x], np.arange(120).reshape(10, 12) + 5:
        np.savetxt(tmp_path / "table.txt", values, form)
        assert_same(np.column_stack(read_data(tmp_path / "table.txt", "last")), values)


def test_a_known_size_tells_a_header_from_a_zero(saved):
    path = saved("0\n0\n0\n")
    assert_same(read_vector(path, size=3), [0, 0, 0])
    assert_same(read_vector(path, size=2), [0, 0])
    assert "of 5 values" in refusal(read_vector, path, size=5)
    assert_same(read_vector(saved("Start 1\n0\n0\n1\n"), size=3), [0, 0, 1])


def test_a_known_size_tells_the_index_of_one_row_from_a_zero(saved):
    path = saved("0,0,1\n")
    assert_same(read_vector(path, size=3), [0, 0, 1])
    assert_same(read_vector(path, size=2), [0, 1])
    path = saved("1,-2,3\n")
    assert_same(read_vector(path, size=3), [1, -2, 3])
    assert "of 2 values" in refusal(read_vector, path, size=2)


@pytest.mark.parametrize(
    ("header", "column", "kept", "remark"),
    [
        (",x,y", "012", False, "as an index"),
        (",x,y", "907", False, "as an index"),
        ("Unnamed: 0,x,y", "012", False, "as an index"),
        ("ID,x,y", "abc", False, "as an index"),
        ("x,y", "123", False, "as an index"),
        ("time,x,y", "012", True, "counts the rows"),
    ],
)
def test_an_index_is_told_from_a_feature_by_its_name(saved, header, column, kept, remark):
    path = saved("\n".join([header, *(f"{cell},0.5,4" for cell in column)]))
    notes = []
    features, _ = read_data(path, "y", note=notes.append)
    assert_same(features, [[int(cell), 0.5] if kept else [0.5] for cell in column])
    assert remark in notes[-1]


@pytest.mark.parametrize("column", ["012", "312", "abc"])
def test_data_without_a_header_does_not_guess_an_index(saved, column):
    path = saved("".join(f"{cell},0.5,4\n" for cell in column))
    assert "--index" in refusal(read_data, path, "last")
    assert_same(read_data(path, "last", index=True)[0], [[0.5]] * 3)


def test_headers_with_numbers_in_them(saved):
    assert_same(read_data(saved("400,410,y\n1.5,2,3\n"), "y")[0], [[1.5, 2]])
    assert_same(read_data(saved("400,410\n1.5,2\n"), "400", header=True)[0], [[2]])
    assert_same(read_data(saved("x,y\ncm,kg\n1.5,2\n"), "y")[0], [[1.5]])
    assert "--header" in refusal(read_data, saved("0,1\n5,7\n3,2\n"), "1")


@pytest.mark.parametrize("header", ["a,b,spam", "0,1,spam", "# a,b,spam", "spam\na,b,spam"])
def test_a_class_with_the_name_of_its_column_loses_no_row(saved, header):
    path = saved(f"{header}\n0.5,1,spam\n1.5,2,spam\n2.5,4,ham\n3.5,8,spam\n")
    features, labels = read_data(path, "spam")
    assert_same(features, [[0.5, 1], [1.5, 2], [2.5, 4], [3.5, 8]])
    assert_same(labels, [1, 1, -1, 1])


@pytest.mark.parametrize("row", ["0,1,", ",1,2"])
def test_a_first_row_with_a_gap_is_not_taken_for_a_second_header(saved, row):
    assert "missing" in refusal(read_data, saved(f"a,b,y\n{row}\n1,0,1\n1,1,0\n"), "y")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8", "utf-16", "utf-32"])
def test_accents_far_down_a_file_keep_classes_apart(saved, encoding):
    text = "x,y\n" + "1.5,pomme\n" * 30_000 + "1,pêche\n3,péché\n3,péche\n"
    assert read_data(saved(text.encode(encoding)), "y")[1].shape == (30_003, 4)


def test_a_whole_table_keeps_its_names_lines_and_gaps(saved):
    path = saved("Run of 3 May\n\nstep;loss;phase\n1;2,5;warm\n2;;flat\n3;1,5;flat\n")
    with opened(path) as source:
        table = read_table(source)
    assert table.index.name == "line"
    assert table.to_dict() == {
        "step": {4: 1, 5: 2, 6: 3},
        "loss": {4: 2.5, 5: "", 6: 1.5},
        "phase": {4: "warm", 5: "flat", 6: "flat"},
    }


def test_truth_values_are_numbers(saved):
    assert_same(read_data(saved("x,y\n1.5,True\n2.5,FALSE\n"), "y")[1], [1, 0])
    assert_same(read_data(saved("x,y\n1.5,True\n2.5,1\n3,0\n"), "y")[1], [1, 1, 0])


BAD_CELLS = [
    '""',
    "NA",
    "nan",
    "inf",
    "1e999",
    "#DIV/0!",
    "#Н/Д",
    "-",
    "2x",
    "O.5",
    "1_0",
    "1e",
    "0x1F",
    "1.2.3",
]


@pytest.mark.parametrize("bad", [*BAD_CELLS, "about 3", '"1.5'])
@pytest.mark.parametrize("template", ["{}", "{},7.5,2", "2;7.5;{}", "PC;{};2"])
def test_a_bad_cell_is_never_dropped(saved, bad, template):
    for header, row in itertools.product((0, 1), range(3)):
        rows = [template.format(bad if i == row else "4.5") for i in range(3)]
        names = template.replace("7.5", "b").replace("2", "c").format("a")
        path = saved("\n".join([names] * header + rows))
        assert f"line {header + row + 1}:" in refusal(read_spectrum, path)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "is empty"),
        ("2.5,1\n1.5\0002,1\n" + "4.5,1\n" * 20, "line 2: cell 1 is '1.5?2'"),
        ("# nothing\n\n", "no row of real numbers"),
        ("eigenvalue\n", "no row of real numbers"),
        ("(1.5+0j)\n(2+1e-3j)\n", "line 2: cell 1 is '(2+1e-3j)', not a finite real number"),
        ("1.5,,2\n", "line 1: cell 2 is missing"),
        (",1.5,2\n", "line 1: cell 1 is missing"),
        ('1.5,2,""\n', "line 1: cell 3 is missing"),
        ("1.5,2,3\n4,5,\n6,7,\n", "line 2: cell 3 is missing"),
        ("1.5\nabc\n2\n", "line 2: cell 1 is 'abc'"),
        ("abc,1.5\n2,3\n4,5\n", "line 1: cell 1 is 'abc'"),
        ("1.5 2\n3\n4 5\n", "line 2: '3' does not fit a table of width 2"),
        ("2.5\n1,5\n", "line 2: cell 1 is '1,5', but the file's other numbers have another"),
        ("0,5\n1.5\n2\n", "line 2"),
        ("PC1,NA\nPC2,1.5\nPC3,1\n", "line 1"),
        ("PC1,\nPC2,1.5\nPC3,1\n", "line 1: cell 2 is missing"),
        ("name,value\nPC1,\nPC2,1.5\nPC3,1\n", "line 2"),
        ("A,2.5\nB,1.5\nTotal,4\n", "the row 'Total'"),
        ("x,y\n1,5,2,5\n", "line 1: the header has 2 names"),
        ("Eigenvalue,5,3,2\nshare,0.5,0.3,0.2\n", "line 1: this line could be a header"),
        ("3 10\n2 20\n1 30\n", "3 rows and 2 columns"),
        ("eigenvalue,count\n1,10\n2,20\n3,30\n", "3 rows and 2 columns"),
    ],
)
def test_refused_spectra(saved, text, cause):
    assert cause in refusal(read_spectrum, saved(text))


@pytest.mark.parametrize(
    ("text", "label", "cause"),
    [
        ("x,y\n1.5,2\n", "z", "the columns are 'x', 'y'"),
        ("1.5,2\n", "2", "from 0 to 1"),
        ("y,x,y\n1.5,2,3\n", "y", "2 columns are named"),
        ("y\n1.5\n2\n", "y", "1 column"),
        ("x,y\n1.5,cat\n2,dog\n3,eel\n", "y", "recur, but the 3 rows have 'cat', 'dog', 'eel'"),
        ("x,y\n1.5,cat\n2,Cat\n3,dog\n4,dog\n", "y", "differ only in case"),
        ("x,y\n1.5,cat\n2,cat.\n3,dog\n4,dog\n", "y", "or a full stop"),
        ('x,y\n"[0.5, 1.5]",1\n"[2.5, 3]",0\n', "y", "Line 2 seems to hold a whole list"),
        ('x,y\n"[ 0.5  1.5\n -2. ]",a\n"[ 2.5 -3.\n  1. ]",b\n', "y", "such as an embedding"),
        ('x,y\n"0.5,1.5,2.5",1\n"2.5,3.5,1.5",0\n', "y", "such as an embedding"),
        ('{"x": [0.5, 1.5], "y": 1}\n', "y", "is JSON"),
        ("1 1:0.5 4:1.25\n-1 2:0.75\n", "first", "LIBSVM"),
        ("# from a tool\n+1 qid:3 2:1e-3\n", "first", "LIBSVM"),
        ("x,y\n1.5,cat\n2,cat\n", "y", "two classes"),
        ("x,y\n1.5,cat\n2,NA\n", "y", "line 3: the value of 'y' is 'NA'"),
        ("x,y\n1.5,Mild\n2,None\n", "y", "missing label; delete the row, or if this is a class,"),
        ("x,y\n1.5,cat\n2,\n", "y", "line 3: the value of 'y' is missing"),
        ("x,y\n1.5,cat\n2,1\n", "y", "line 2: the value of 'y' is 'cat'"),
        ("sex,x,y\nM,1.5,2\nF,2,3\n", "y", "pass --drop 'sex'"),
        ("a,b,y\n1.5,2,\n2,3,\n", "last", "line 2: the value of 'y' is missing"),
        ("x,y\n1.5,2\nx,y\n2,3\n", "y", "line 3"),
        (",0,1\n34,1,0\n27,0,1\n", "last", "--index"),
    ],
)
def test_refused_data(saved, text, label, cause):
    assert cause in refusal(read_data, saved(text), label)


def test_only_a_list_is_called_one(saved):
    scalars = 'x,y\n"[np.float32(0.5), np.float32(2.0)]",1\n'
    assert "whole list" in refusal(read_data, saved(scalars), "y")
    assert "whole list" not in refusal(read_data, saved("x,y\n1.5,2\n(70.25),3\n"), "y")


@pytest.mark.parametrize("place", [0, 1, 3])
@pytest.mark.parametrize("separator", ",;\t")
@pytest.mark.parametrize("name", ["#", "%", "#1", "#ff0000", "//a"])
def test_a_class_that_starts_as_a_comment_does_is_not_dropped(saved, name, separator, place):
    def table(cell):
        rows = ["a,0.5,1.5", "b,2.5,3.5", "a,4.5,5.5"]
        rows.insert(place, f"{cell},6.5,7.5")
        return saved("\n".join(["kind,u,v", *rows]).replace(",", separator))

    message = refusal(read_data, table(name), "kind")
    assert f"line {place + 2}:" in message
    assert "a comment or a row" in message
    assert_same(read_data(table(f'"{name}"'), "kind")[0][place], [6.5, 7.5])
    assert len(read_data(table("# " + name), "kind")[0]) == 3


@pytest.mark.parametrize(("label", "drop"), [("kind", []), ("v", ["kind"])])
@pytest.mark.parametrize("kinds", ["ab", "01"])
def test_a_total_is_no_example_whatever_column_names_it(saved, label, drop, kinds):
    rows = "".join(f"{kind},{i}.5,{2 * i}.25\n" for i, kind in enumerate(3 * kinds))
    for text in f"{rows}Total,18,31.5", f"{rows}Mean,3,5.25\nSD,1.9,3.7", f"Sum,18,31.5\n{rows}":
        assert "to be a total" in refusal(read_data, saved(f"kind,u,v\n{text}"), label, drop=drop)


def test_a_class_or_a_word_may_have_the_name_of_a_total(saved):
    grades = "kind,u\naverage,0.5\ngood,1.5\naverage,2.5\n"
    assert_same(read_data(saved(grades), "kind")[1], [-1, 1, -1])
    words = "word,u,v\n" + "".join(f"{w},0.5,{i}.5\n" for i, w in enumerate(["a", "sum", *"bcd"]))
    assert_same(read_data(saved(words), "v", drop=["word"])[1], np.arange(5) + 0.5)


def test_a_row_of_numbers_can_be_commented_out(saved):
    assert_same(read_data(saved("y,x\n1,2.5\n#3,4.5\n5,6.5\n%7,8.5\n"), "y")[1], [1, 5])
    assert "a comment or a row" in refusal(read_data, saved("y,x\n1,2.5\n5,6.5\n#,8.5\n"), "y")


def test_what_is_set_aside_is_reported(saved):
    notes = []
    path = saved("My results\nvalue\n2.5\n\n#1.75\n1.5\n\n")
    assert_same(read_spectrum(path, note=notes.append), [2.5, 1.5])
    assert [note.removeprefix(f"{path}, ") for note in notes] == [
        "line 1: set aside the text 'My results'",
        "line 2: took as the header 'value'",
        "line 4: skipped blank lines or comments; check that no value is missing",
    ]
    notes.clear()
    read_spectrum(saved("value\n\n1.5\n"), note=notes.append)
    assert "line 2: skipped blank lines" in notes[-1]
    notes.clear()
    read_spectrum(saved("2.5\n1.5\n\n"), note=notes.append)
    assert not notes


@pytest.mark.parametrize("form", ["{}", '"{}"', "{} # aside", "row;{}"])
@pytest.mark.parametrize("mark", ".,")
def test_floats_are_correctly_rounded_by_both_parsers(saved, form, mark):
    random = np.random.default_rng(1)
    texts = ["0.1", "9007199254740993.0", "9007199254740993.0000001", "2.2250738585072011e-308"]
    texts += [f"{random.random():.25f}e{random.integers(-320, 300)}" for _ in range(300)]
    path = saved("\n".join(form.format(text.replace(".", mark)) for text in texts))
    assert_same(read_vector(path), [float(Fraction(text)) for text in texts])


def test_a_long_table_is_read_to_its_end(saved):
    start = "# aside\n" * 20 + "x;y\n" + "7;1\n" * 6000
    features, _ = read_data(saved(start + "2,5;1\n"), "y")
    assert_same(features, [[7]] * 6000 + [[2.5]])
    assert "line 6022:" in refusal(read_data, saved(start + "7;\n" + "7;1\n" * 50), "y")
    assert "line 6022:" in refusal(read_data, saved(start + "7;1;2\n"), "y")


def test_a_column_that_pandas_parses_only_in_part(saved):
    # pandas settles a column's type anew for each million cells.
    row = ";".join(["1"] * 999)
    path = saved(f"{row};2,5\n" * 1100 + f"{row};1.200\n")
    assert_same(read_data(path, "last")[1], [2.5] * 1100 + [1200])


def test_a_table_too_large_for_memory_is_refused_from_its_start(saved, monkeypatch):
    monkeypatch.setenv("HIGHLINE_MAX_BYTES", "1e6")
    path = saved("7\n" * 200_000 + "never reached\n")
    assert "HIGHLINE_MAX_BYTES" in refusal(read_vector, path)
    assert "splitting line 2" in refusal(read_vector, saved("x\n" + "1.5 " * 100_000))


def test_text_that_begins_as_a_binary_format_does(saved):
    assert_same(read_data(saved("BMI,Größe\n21.5,2\n30,3\n"), "Größe")[1], [2, 3])


def test_a_comment_is_not_the_header_above_the_header_of_pandas(saved):
    path = saved("# two words\n0,1\n2.5,1.5\n")
    assert_same(read_data(path, "last", header=True)[1], [1.5])


@pytest.mark.parametrize(
    ("header", "indexes"),
    [
        (",index", ["0,0", "1,1", "2,2"]),
        (",index", ["0,5", "1,5", "2,3"]),
        (",Unnamed: 0", ["0,7", "1,2", "2,9"]),
        (",Unnamed: 0.1,Unnamed: 0", ["0,0,0", "1,1,1", "2,2,2"]),
        (",level_0,index", ["0,0,a", "1,1,b", "2,2,c"]),
        (",id", ["0,104", "1,17", "2,55"]),
        ('"","X"', ['"1",1', '"2",2', '"3",3']),
        ('"","X"', ['"8",8', '"2",2', '"5",5']),
        ('"","X.1","X"', ['"1",1,2', '"2",2,5', '"3",3,9']),
    ],
)
def test_every_index_that_a_frame_has_gained_is_set_aside(saved, header, indexes):
    rows = [f"{index},{i}.5,2,{i}" for i, index in enumerate(indexes)]
    notes = []
    features, labels = read_data(
        saved("\n".join([f"{header},a,b,y", *rows])), "y", note=notes.append
    )
    assert_same(features, [[0.5, 2], [1.5, 2], [2.5, 2]])
    assert_same(labels, [0, 1, 2])
    assert sum("as an index" in note for note in notes) == header.count(",") + 1


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (",index,y\n0,1.5,1\n1,2.5,1\n2,3,1\n", [[1.5], [2.5], [3]]),
        (",X,y\n1,1,1\n2,2,1\n3,3,1\n", [[1], [2], [3]]),
        (",X,Y,y\n1,9,4,1\n2,2,4,1\n3,5,4,1\n", [[9, 4], [2, 4], [5, 4]]),
        ("a,id,y\n1.5,17,1\n2.5,4,1\n3,9,1\n", [[1.5], [2.5], [3]]),
        ("a,index,y\n1.5,4,1\n2.5,4,1\n3,9,1\n", [[1.5, 4], [2.5, 4], [3, 9]]),
        ("a,y,\n7,1.5,0\n2,1.5,1\n5,1.5,2\n", [[7], [2], [5]]),
        (",row,y\n0,1,1\n1,1,1\n2,2,1\n", [[1], [1], [2]]),
        ("a,Unnamed: 0,y\n1.5,0,1\n2.5,1,1\n3,2,1\n", [[1.5], [2.5], [3]]),
    ],
)
def test_name_and_content_together_make_an_index(saved, text, expected):
    assert_same(read_data(saved(text), "y")[0], expected)


@pytest.mark.parametrize(
    ("label", "drop"),
    [("y", ["sex", "Remarks"]), ("last", ["first", "last"]), ("2", ["id", "0", "-1"])],
)
def test_dropped_columns(saved, label, drop):
    path = saved('id,sex,x,y,remarks\n7,M,1.5,2,"two\nlines, here"\n9,F,2.5,3\n4,,3.5,4,NA\n')
    features, labels = read_data(path, label, drop=drop)
    assert_same(features, [[1.5], [2.5], [3.5]])
    assert_same(labels, [2, 3, 4])


def test_what_cannot_be_dropped(saved):
    path = saved("a,b,y,z\n1.5,2,3,4\n")
    assert "no column 'c'" in refusal(read_data, path, "y", drop=["c"])
    assert "both set aside and the labels" in refusal(read_data, path, "y", drop=["y"])
    assert "leaves no column" in refusal(read_vector, path, drop=["a", "b", "y", "z"])
    # Without its second cell, this row would put 4 under y.
    assert "line 3" in refusal(read_data, saved("a b y z\n1.5 2 3 4\n1.5 3 4\n"), "y", drop=["z"])


def test_a_spectrum_beside_a_dropped_column(saved):
    path = saved("k,eigenvalue,share\n1,3.5,0.7\n2,1.5,0.3\n3,0,0\n")
    assert_same(read_spectrum(path, drop=["share"]), [3.5, 1.5, 0])


def test_two_classes_of_text_are_signs(saved):
    notes = []
    _, labels = read_data(saved("x,y\n1.5,good\n2,bad\n3, good\n"), "y", note=notes.append)
    assert_same(labels, [1, -1, 1])
    assert "'bad' as -1 and 'good' as +1" in notes[-1]
    assert_same(read_data(saved("1.5,>50K\n2,<=50K\n"), "last")[1], [1, -1])


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_a_pipe(tmp_path):
    path = tmp_path / "pipe"
    os.mkfifo(path)
    writer = threading.Thread(target=path.write_text, args=("2.5\n" * 30_000,), daemon=True)
    writer.start()
    assert_same(read_vector(path), [2.5] * 30_000)
    writer.join()
