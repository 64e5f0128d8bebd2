import csv
import io
import unicodedata
from collections import Counter
from dataclasses import replace

import openpyxl
import pytest

from core.errors import MorphoscopeError
from core.labels.join import AwaitingSlideTable, join_table, join_tables
from core.slides.probe import probe
from core.study.labels import class_key

CLINICAL = "PATIENT,ER\np1,Positive\nP2,Negative\nP9,Negative\n"
SLIDE_TABLE = "PATIENT,FILENAME\nP1,features/a.h5\nP1,b.h5\nP2,c\n"


def add(study, *names):
    with study.database.transaction():
        return [study.slides.record_imageless(name) for name in names]


def join(study, text, **options):
    return join_table(study, "table.csv", text.encode(), **options)


def labels(study, column):
    names = {slide.id: slide.name for slide in study.slides.all()}
    return {names[slide]: value for slide, value in study.labels.of(column).items()}


def patients(study):
    return {slide.name: slide.patient for slide in study.slides.all()}


def everything(study):
    return [[*map(tuple, study.database.run(f"SELECT * FROM {t}"))] for t in ("slides", "labels")]


def test_the_command_joins_a_clam_table_and_lists_the_rest(study, run, tmp_path):
    add(study, "a", "b", "c")
    table = tmp_path / "clam.csv"
    table.write_text("case_id,slide_id,label,Stain\nP1,a,tumour,HE\nP1,b,normal,ER\nP2,z,tumour,\n")
    document = run("labels", table, "--json").json
    assert (document["matched"], document["unmatched"]) == (2, 1)
    assert labels(study, "label") == {"a": "tumour", "b": "normal"}
    assert patients(study) == {"a": "P1", "b": "P1", "c": None}
    assert [slide.stain for slide in study.slides.all()] == ["H&E", "ER", None]
    out = run("labels", table).out
    assert "Slides without a row (1): c." in out
    assert "Rows without a slide (1): z." in out
    assert "no column wsi" in run("labels", table, "--slide-column", "wsi", status=1).err


@pytest.mark.parametrize("heading", ["slide_id", "patient"])
def test_a_total_row_is_reported_and_makes_no_class(study, heading):
    add(study, "a", "b", "c")
    joined = join(study, f"{heading},ER\na,1\nb,0\nc,1\nTotal,2\n")
    assert joined.tables[0].rows_without_slide == ["Total"]
    assert study.labels.columns() == {"ER": {"1": 2, "0": 1}}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("together", [True, False])
def test_stamp_tables_join_in_any_order(study, order, together):
    add(study, "a", "b", "c")
    first, second = [CLINICAL, SLIDE_TABLE][::order]
    if together:
        join_tables(study, [("1.csv", first.encode()), ("2.csv", second.encode())])
    else:
        if first is CLINICAL:
            with pytest.raises(AwaitingSlideTable, match="rows are kept"):
                join(study, first)
            assert study.labels.columns() == {}
        else:
            join(study, first)
        assert join(study, second).matched == 3
    assert labels(study, "ER") == {"a": "Positive", "b": "Positive", "c": "Negative"}
    assert study.labels.columns() == {"ER": {"Positive": 2, "Negative": 1}}


@pytest.mark.parametrize("form", ["{}", "{}.svs", "D:\\scans\\{}.ome.TIF"])
def test_ids_stay_text(study, form):
    names = ["007", "7", "1e5", "100000", "NA", "a.b", "a.c", "a", "標本一", "X", "x"]
    add(study, *names)
    rows = [f"{form.format(name)},{name},v{n}\n" for n, name in enumerate(names)]
    join(study, "slide_id,case_id,value\n" + "".join(rows))
    assert labels(study, "value") == {name: f"v{n}" for n, name in enumerate(names)}
    assert patients(study) == {name: name for name in names}


def test_loose_matches_need_to_be_unambiguous(study):
    decomposed = unicodedata.normalize("NFD", "Müller")
    add(study, decomposed, "ab", "AB", "cd", "ef")
    joined = join(study, "slide,x\nMÜLLER,1\nAb,2\nCD,3\nCd,4\nef,5\nEF,6\n")
    assert labels(study, "x") == {decomposed: "1", "ef": "5"}
    assert joined.tables[0].rows_without_slide == ["Ab", "CD", "Cd", "EF"]


def test_namesakes_are_told_apart_by_folder_or_not_at_all(study, banded_slide):
    info = probe(banded_slide)
    one, two = (
        study.slides.record(replace(info, name="s", path=f"/{f}/s.svs", fingerprint=f), "")
        for f in ("one", "two")
    )
    add(study, "t")
    joined = join(study, "slide,x\ns,1\nt,2\n")
    assert (joined.matched, joined.duplicate_names) == (1, ["s"])
    join(study, f"slide,y\none/s.h5,1\n{two.id},2\n")
    assert study.labels.of("y") == {one.id: "1", two.id: "2"}


def test_id_columns_are_found_by_what_matches(study):
    add(study, "a", "b", "c")
    join(study, "Slide no,Schnitt,Fall,x\n1,a,F1,u\n2,b,F1,v\n1,c,F2,w\n", patient_column="fall")
    join(study, "Nummer,y\nF1,k\nF2,l\n")
    assert labels(study, "x") == {"a": "u", "b": "v", "c": "w"}
    assert labels(study, "y") == {"a": "k", "b": "k", "c": "l"}


def test_numbers_do_not_pass_for_slides(study):
    add(study, "1", "2", "3")
    join(study, ",slide_id,patient,grade\n1,3,A,2\n2,1,B,3\n3,9,C,1\n")
    join(study, "patient,stage\nA,1\nB,2\n")
    assert labels(study, "grade") == {"3": "2", "1": "3"}
    assert labels(study, "stage") == {"3": "1", "1": "2"}


def test_two_columns_of_slides_need_a_choice(study):
    add(study, "a", "b", "c", "d")
    table = "HE,IHC,x\na,b,1\nc,d,2\n"
    with pytest.raises(MorphoscopeError, match="both HE and IHC"):
        join(study, table)
    join(study, table, slide_column="he")
    assert labels(study, "x") == {"a": "1", "c": "2"}


def test_slides_may_be_named_after_their_patient(study):
    add(study, "p1", "P2", "other")
    assert join(study, CLINICAL).matched == 2
    assert labels(study, "ER") == {"p1": "Positive", "P2": "Negative"}


def test_barcodes_give_patients_and_samples(study):
    names = [
        "TCGA-AA-0001-01Z-00-DX1.F6E9",
        "TCGA-AA-0001-06Z-00-DX1.0B",
        "TCGA-AA-0001-11A-01-TS1",
    ]
    add(study, *names)
    table = "Patient ID,Sample ID,type\nTCGA-AA-0001,TCGA-AA-0001-01,primary\n"
    table += "TCGA-AA-0001,TCGA-AA-0001-06,metastasis\n"
    join(study, table)
    assert labels(study, "type") == {names[0]: "primary", names[1]: "metastasis"}
    assert set(patients(study).values()) == {"TCGA-AA-0001"}
    assert join(study, table.replace("type", "kind"), patient_column="Patient ID").matched == 3
    assert len(study.labels.contradicted("kind")) == 3


@pytest.mark.parametrize(
    ("cells", "classes"),
    [
        ("Positive|positive.| POSITIVE |None|-|N.A.|negative", {"Positive": 3, "negative": 1}),
        ("NA|[Not Evaluated]|[Not Available]|Indeterminate|Equivocal|unknown|#N/A||'--|n/a", {}),
        ("Positive|NP|n.d.|No value Given|[Not Performed]|non-evaluable", {"Positive": 1}),
        ("Positive|Negative|NT|NP|NR", {"Positive": 1, "Negative": 1}),
        ("T|PT|NT|not performed", {"T": 1, "PT": 1, "NT": 1}),
        ("P|NP", {"P": 1, "NP": 1}),
        ("1|1.0|0|0.0|nan", {"1": 2, "0": 2}),
        ("+|-|−|NA", {"+": 1, "-": 2}),
        ("none|mild|not amplified", {"none": 1, "mild": 1, "not amplified": 1}),
        ("02|2|1.1|1.10|1e5|100000", dict.fromkeys(["02", "2", "1.1", "1.10", "1e5", "100000"], 1)),
    ],
)
def test_classes_and_missing_labels(study, cells, classes):
    cells = cells.split("|")
    add(study, *(f"s{n}" for n in range(len(cells))))
    join(study, "slide,x\n" + "".join(f"s{n},{cell}\n" for n, cell in enumerate(cells)))
    assert study.labels.columns() == {"x": classes}
    assert Counter(study.labels.of("x").values()) == classes
    assert len({*map(class_key, classes)}) == len(classes)


def test_rows_that_disagree_give_no_label_until_corrected(study):
    a, b, _ = add(study, "a", "b", "c")
    join(study, SLIDE_TABLE)
    joined = join(study, "PATIENT,ER,age\nP1,pos,50\nP1,neg,50.0\nP2,neg,NA\nP2,NEG,61\n")
    assert joined.contradicted == {"ER": ["a", "b"]}
    assert any("disagree in ER" in line for line in joined.lines())
    assert study.labels.contradicted("ER") == [a.id, b.id]
    assert labels(study, "ER") == {"c": "neg"}
    assert labels(study, "age") == {"a": "50", "b": "50", "c": "61"}
    join(study, "PATIENT,er\nP1,pos\n")
    assert labels(study, "ER") == {"a": "pos", "b": "pos", "c": "neg"}
    files = [("1.csv", b"slide,x\na,1\n"), ("2.csv", b"slide,X\na.svs,2\n")]
    assert join_tables(study, files).contradicted == {"x": ["a"]}


def test_a_slide_keeps_its_own_value_and_counts_follow_changes(study):
    _, b, _ = add(study, "a", "b", "c")
    join(study, SLIDE_TABLE)
    join(study, "slide,ER\na,Negative\n")
    assert join(study, CLINICAL).overriding == {"ER": ["a"]}
    assert study.labels.columns() == {"ER": {"Negative": 2, "Positive": 1}}
    study.slides.describe([b.id], patient="P9")
    assert study.labels.columns() == {"ER": {"Negative": 3}}
    join(study, "PATIENT,ER\nP2,\n")
    assert study.labels.columns() == {"ER": {"Negative": 2}}


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        ("slide_id,case_id,x\nz1,P1,1\nz2,P2,2\n", "holds z1, z2.*slides are a, b, c"),
        ("PATIENT,x\nQ1,1\n", "holds Q1.*patients are P1, P2"),
        ("slide,patient,x\na,P7,1\na.svs,P8,1\n", "a second patient"),
        ("a,1\nb,2\nc,3\n", "not a heading"),
    ],
)
def test_a_refused_table_changes_nothing(study, table, cause):
    add(study, "a", "b", "c")
    join(study, SLIDE_TABLE)
    before = everything(study)
    with pytest.raises(MorphoscopeError, match=cause):
        join_tables(study, [("good.csv", b"slide,y\na,1\n"), ("bad.csv", table.encode())])
    assert everything(study) == before


def test_columns_are_found_despite_case_and_spacing(study):
    add(study, "a")
    join(study, "slide,ER Status,ER+,ER-\na,1,2,3\n")
    assert study.labels.find_column(" er_status") == "ER Status"
    assert labels(study, "er-") == {"a": "3"}
    with pytest.raises(MorphoscopeError, match="nearest are: ER Status"):
        study.labels.find_column("ER state")


def test_the_sheet_that_matches_is_used_unless_one_is_named(study):
    add(study, "a")
    book, file = openpyxl.Workbook(), io.BytesIO()
    for title, row in {"Key": ["z", 0], "First": ["a", 1], "Second": ["a", 2]}.items():
        page = book.create_sheet(title)
        page.append(["slide", "x"])
        page.append(row)
    book.save(file)
    for sheet, value in ((None, "1"), ("second", "2")):
        join_table(study, "book.xlsx", file.getvalue(), sheet=sheet)
        assert labels(study, "x") == {"a": value}
    with pytest.raises(MorphoscopeError, match="Key, First, Second"):
        join_table(study, "book.xlsx", file.getvalue(), sheet="Third")


def rows_of(path, **options):
    lines = (line for line in path.read_text("utf-8").splitlines() if not line.startswith("#"))
    return list(csv.DictReader(lines, **options))


@pytest.mark.parametrize(
    ("file", "key", "column", "slide"),
    [
        ("gdc_clinical_patient_gbm.txt", "bcr_patient_barcode", "gender", "{}-01Z-00-DX1.AB"),
        ("brca_tcga_clinical_data.tsv", "Sample ID", "Sample Type", "{}Z-00-DX1.AB"),
        ("cbioportal_data_clinical_patient.txt", "PATIENT_ID", "ERBB2_GENE_AMPLIFIED", "{}"),
    ],
)
def test_real_downloads(study, real_data, file, key, column, slide):
    path = real_data / "tables" / file
    rows = rows_of(path, delimiter="\t")[2 if file.startswith("gdc") else 0 :]
    add(study, *(slide.format(row[key]) for row in rows))
    joined = join_table(study, file, path.read_bytes())
    assert (joined.unmatched, joined.tables[0].rows_without_slide) == (0, [])
    expected = {slide.format(row[key]): row[column] for row in rows if row[column] != "NA"}
    assert labels(study, column) == expected


def test_a_real_workbook_with_its_slide_table(study, real_data):
    rows = rows_of(real_data / "tcga-brca/labels.csv")
    add(study, *(row["slide_id"] for row in rows))
    paths = sorted((real_data / "tables").glob("TCGA-BRCA-DX_*"))
    join_tables(study, [(path.name, path.read_bytes()) for path in paths])
    assert patients(study) == {row["slide_id"]: row["case_id"] for row in rows}
    page = openpyxl.load_workbook(paths[0], read_only=True).active
    sexes = {row[0]: row[2] for row in page.values}
    assert labels(study, "gender") == {row["slide_id"]: sexes[row["case_id"]] for row in rows}
