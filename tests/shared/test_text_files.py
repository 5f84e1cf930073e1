import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mcbm import text_files
from mcbm.errors import InputError, NotFoundError, TooLargeError
from mcbm.text_files import read_lines, read_table


@pytest.fixture(scope="module")
def write(tmp_path_factory):
    path = tmp_path_factory.mktemp("text") / "file.csv"

    def write(text):
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return path

    return write


@pytest.mark.parametrize(
    "text",
    [
        "007\ncafé, noir\n007\n",
        "\ufeff007\r\ncafé, noir\r\n007",
        "007\rcafé, noir\r007\r",
        "\n  007\t\n\n \ncafé,\u00a0noir\u00a0\n\ufeff007\n\x1a",
    ],
)
def test_a_list_reads_the_same_however_it_was_saved(write, text):
    assert read_lines(write(text)) == ["007", "café, noir", "007"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [("tea\ncafé".encode("cp1252"), "line 2.*not UTF-8"), ("tea".encode("utf-16-le"), "not UTF-8"), (b" \n", "empty")],
)
def test_an_unusable_list_is_refused_with_its_cause(write, data, cause):
    with pytest.raises(InputError, match=cause):
        read_lines(write(data))


def test_a_missing_or_oversized_file_is_refused(write, tmp_path):
    with pytest.raises(NotFoundError, match=r"gone\.txt"):
        read_lines(tmp_path / "gone.txt")
    with pytest.raises(InputError, match="directory"):
        read_lines(tmp_path)
    with pytest.raises(TooLargeError, match="16 MB"):
        read_lines(write(b"a" * (text_files.MAX_LIST_BYTES + 1)))


@pytest.mark.parametrize(
    "text",
    [
        "path,label\na.jpg,007\nb.jpg,NA\n",
        "\ufeffPath;LABEL\r\na.jpg;007\r\nb.jpg;NA",
        "label\tpath\n007\ta.jpg\nNA\tb.jpg\n",
        "sep=:\npath:label\na.jpg:007\nb.jpg:NA\n",
        'Birds, 12" prints; by path\n\n"unclosed\npath,label\na.jpg,007\n,\n\nb.jpg,NA\n,\n',
        ' path , "label" \n "a.jpg" , 007 \nb.jpg,"NA"\n',
        ",path,label,,\n0,a.jpg,007\n1,b.jpg,NA,,,,\n",
        "path,label\na.jpg,007\n\ufeffpath,label\nb.jpg,NA\n",
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(write, text):
    rows = read_table(write(text), ["path", "label"])

    assert [(row["path"], row["label"]) for row in rows] == [("a.jpg", "007"), ("b.jpg", "NA")]
    assert set(rows[0].columns) == {"path", "label"}


def test_rows_know_their_line_in_the_file(write):
    rows = read_table(write('Title\npath,note\n\na,"two\nlines"\nb\n'), ["path"])

    assert [(row.line, row["note"], row.get("group")) for row in rows] == [(4, "two\nlines", ""), (6, "", "")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file;label\na;b\n", "columns path and label.*has: file, label"),
        ("", "no header"),
        ("path,label,Label\n", "line 1: two columns are named 'label'"),
        ("path,label\na,b\nc,Smith, John\n", "line 3: the row has more cells than the header's 2"),
        ("path,label,\na,b,\nc,Smith, John,\n", "line 3: the row has more cells than the header's 2"),
        ('path,label,note\na,b,"open\nc,d,e\n', "line 2: a quoted cell does not end"),
    ],
)
def test_an_ambiguous_table_is_refused_with_its_cause(write, text, cause):
    with pytest.raises(InputError, match=cause):
        read_table(write(text), ["path", "label"])


CELLS = st.text('aé0 ,;|\t"\n\\=', min_size=1).map(lambda text: f"<{text}>")


@given(st.lists(st.tuples(CELLS, CELLS), max_size=5), st.sampled_from(",;\t|"))
def test_whatever_a_csv_writer_writes_is_read_back(write, cells, separator):
    buffer = io.StringIO()
    csv.writer(buffer, delimiter=separator).writerows([("path", "label"), *cells])

    assert [(row["path"], row["label"]) for row in read_table(write(buffer.getvalue()), ["path", "label"])] == cells
