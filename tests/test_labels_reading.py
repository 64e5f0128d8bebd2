import base64
import csv
import io
import random
import zipfile
import zlib
from datetime import datetime

import openpyxl
import pytest

from core.errors import MorphoscopeError
from core.labels import limits
from core.labels.table import read_tables

# Written by xlwt: 7 shown as 007, a plain 7, a merged patient, a number and a Boolean.
OLD_WORKBOOK = """
eNrtWE1oE0EU/maazR9tmsRUaIUQClZbe4h48dKuCtqTJepBEaEmZg+hIS0xFz1oteYoCJ4UL4V68FL14g+K6M2DUNGDIAiJ
4smToOChzfrm7W5No0IDWqjOt+ybN2/mm5mdefN2dl8uxmpzd/vqaMEoOtCwQ/A32QTdIS8TBZXbtlK9NEi3rbGhEArSQvoN
POp6EVBrqNa7Dok7vmckgfd0n8A0xqdKVmodsY/HkBVqDCMkBW6QJYJeHlWc5SmWm1je5pqPWe5hy2WWI1S3Jo5j0Rwf2u16
8THZz2URqHbvM+ctW3aiB8+VF5+/Ipy6BvaWC9niBitI+joxD1rQMatklVU+iJu0o5FOp2tI0CrP46udAr542/lpStvX1y5A
9m+r7YHf2NXqtdqvSh8wA/sk744qRWa/z3GCI0sYhNJ9TlA+XSzkrYlCnvxhOlspWKWKARSzOatIXpMJq6jOUSC6Kgp08e7o
JJlHN+sx3iNRanLp1udXB3MZc4ItMxz5nffDVjUq2LigGESOcEnHihxixg6WF7nVLaz3sUyQA1M6kOlxlQOzXOcSlw5QP7sY
r81tTfp20qufDj1IVj+Yg6QvjNXPJhbemHPop1nJE19dsxgWw+L6NYWHppcKN5a8Y9n7U1wJyqg7dtt9CXZjGWFWYyydnJod
sZKT7lwptmhhn5NhtsWRdOsLZqvZccoU2++y5S/YkvtW7Cf0tNLt25BKl6x/dFuVLEdlHPcUiSLjD4ShoaGhoaGhoaHx/0Hw
adU5m6uTu+Ge/gPuf51luhv6N8k/i8OYoqtC35b7UaK0jDNt+c9mGMJrS6yR4/0vVDhKvZcxiRyPY7Jt/6WvN9H8PGsmRv/c
Fmq3/0Y74/zL/X8Ha6LRWg==
"""
CLEAN = "slide_id,label\n007,bénin\nNA,malin\n"
COLUMNS = {"slide_id": ["007", "NA"], "label": ["bénin", "malin"]}


def read(content, **options):
    content = content.encode() if isinstance(content, str) else content
    [table] = read_tables("table", content, **options)
    return table.columns


def saved(book):
    file = io.BytesIO()
    book.save(file)
    return file.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        *(CLEAN.encode(encoding) for encoding in ("utf-8-sig", "utf-16", "cp1252")),
        *(CLEAN.replace(",", separator) for separator in (";", "\t", "|", " , ")),
        *(CLEAN.replace("\n", end) for end in ("\r", "\r\n", "\n\n", ",,\n,,,\n")),
        "sep=;\n" + CLEAN.replace(",", ";"),
        "Cohort A, second export, final\nPatient:;all\n\n" + CLEAN.replace(",", ";"),
        "#Slide,Label\n#STRING,STRING\n" + CLEAN,
        "slide_id,label\nfile_name,dx\nCDE_ID:,CDE_ID:5\n007,bénin\nNA,malin\n",
        ',"slide_id","label"\n,"=""007""",bénin\n,slide_id,label\n,NA\u200b,"malin"',
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert read(content) == COLUMNS


@pytest.mark.parametrize("seed", range(40))
def test_what_the_csv_module_writes_is_read_back(seed):
    rng = random.Random(seed)
    words = ["a,b", "1,5", "x;y;z", 'say "so"', "p|q", "007", "NA", "標本", "", "case", "#3"]
    columns = {rng.choice(["slide_id", "Code"]): [f"s{n}" for n in range(rng.randint(3, 30))]}
    [ids] = columns.values()
    columns |= {f"c{n}": rng.choices(words, k=len(ids)) for n in range(rng.randint(1, 6))}
    file = io.StringIO()
    writer = csv.writer(file, delimiter=rng.choice(",;\t|"))
    writer.writerows([columns, *zip(*columns.values(), strict=True)])
    assert read(file.getvalue()) == columns


def test_repeated_and_empty_headings_keep_their_columns():
    assert read("id,ER,er,\na,1,2,3") == {
        "id": ["a"],
        "ER": ["1"],
        "er (2)": ["2"],
        "Column 4": ["3"],
    }


def test_excel_cells_become_the_text_that_is_shown():
    cells = [
        (7, "General", "7"),
        (7, "000", "007"),
        (1234567890123, "General", "1234567890123"),
        (0.1 + 0.2, "General", "0.3"),
        (1.1, "0.00", "1.10"),
        (0.25, "0%", "25%"),
        (21005, '"S"00\\-000', "S21-005"),
        (True, "General", "TRUE"),
        ("1e5", "General", "1e5"),
        (datetime(2024, 2, 1), "yyyy-mm-dd", "2024-02-01"),
    ]
    book = openpyxl.Workbook()
    book.active.append(["slide_id", "patient"])
    for row, (value, number_format, _) in enumerate(cells, 2):
        book.active.cell(row, 1, value).number_format = number_format
    book.active["B2"] = "P1"
    book.active.merge_cells("B2:B4")
    assert read(saved(book)) == {
        "slide_id": [shown for *_, shown in cells],
        "patient": ["P1"] * 3 + [""] * 7,
    }


def test_an_old_workbook_is_read():
    assert read(zlib.decompress(base64.b64decode(OLD_WORKBOOK))) == {
        "slide_id": ["007", "7"],
        "patient": ["P", "P"],
        "label": ["1", "TRUE"],
    }


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "holds no table"),
        ("slide_id,label\n", "holds no table"),
        (b"\x89PNG\0\0\0\rIHDR", "neither"),
        (b"PK\x03\x04 cut short", "damaged"),
        (b"\xd0\xcf\x11\xe0 cut short", "damaged"),
        ('slide_id,label\na,x\nb,"y\nc,z\n', "line 3"),
        ("slide_id,label\na,x\nb,ductal, invasive\n", "Row 3"),
        pytest.param("id,x\n" + "a,1\n" * 200_001, "200,000 rows", id="rows"),
        pytest.param(("id" + ",x" * 2_000 + "\n") * 2, "2,000 columns", id="columns"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(content, cause):
    with pytest.raises(MorphoscopeError, match=cause):
        read(content)


def test_a_workbook_is_measured_before_it_is_unpacked(monkeypatch):
    monkeypatch.setattr(limits, "MAX_UNPACKED_BYTES", 1_000_000)
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", bytes(1_000_001))
    with pytest.raises(MorphoscopeError, match="unpacked"):
        read(file.getvalue())
