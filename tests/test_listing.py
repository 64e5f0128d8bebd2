import pytest

from cli.output import show
from core.study.slides import listing


def test_the_quick_listing_is_that_of_the_slides(study, add, banded_slide):
    slide = add(banded_slide)
    for name in ("a10", "A9"):
        study.slides.record_imageless(name)
    for typed in ({}, {"mpp": 0.1 + 0.2, "patient": "P1", "stain": "CD3"}):
        study.slides.describe([slide.id], **typed)
        listed = listing(study.database)
        assert listed == [one.to_json() for one in study.slides.all()]
        assert [row["name"] for row in listed] == ["A9", "a10", "banded"]
    assert (listed[2]["width"], listed[2]["mpp"]) == (slide.info.width, 0.1 + 0.2)


@pytest.mark.parametrize("repeats", [1, 150])
def test_a_piped_table_has_one_aligned_line_for_each_row(capsys, repeats):
    show(None, False, ["Name", "Seen"], [["标本\n1", True], ["b"], ["c", None]] * repeats)
    lines = [" 标本 1  yes  ", " b            ", " c       –    "]
    assert capsys.readouterr().out.splitlines() == [" Name    Seen ", *lines * repeats]
