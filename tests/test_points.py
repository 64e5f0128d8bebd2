"""Point lists as spreadsheets and ImageJ save them."""

import pytest

from core.errors import MorphoscopeError
from core.ihc.points import read_columns

POINTS = [[100, 250.5], [300, 40], [500, 700]]
BARE = "x,y\n100,250.5\n300,40\n500,700\n"
NAMED = "name,x,y\na,100,250.5\ntotal necrosis,300,40\nmax,500,700\n"


@pytest.fixture
def read(tmp_path):
    def read(text):
        (path := tmp_path / "points.csv").write_text(text, "utf-8")
        return read_columns(path, ("x", "y")).tolist()

    return read


@pytest.mark.parametrize(
    "text",
    [
        NAMED,
        NAMED + "Total,900,990.5\n",
        NAMED + ",,\nGrand total:,,\n",
        NAMED + "Mean,300,330.2\nSD,200,337.3\nMin,100,40\nMax,500,700\n",
        BARE + "TOTAL,990.5\n",
    ],
)
def test_a_summary_below_the_points_is_no_point(read, text):
    assert read(text) == POINTS


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (NAMED + "Subtotal,900,990.5\nd,1,2\n", "point 4 is called 'Subtotal'"),
        ("name,x,y\nTotal,1,2\n", "point 1 is called 'Total'"),
        (BARE + "900,990.5\n", "sum of the others"),
    ],
)
def test_what_may_be_a_summary_is_named(read, text, cause):
    with pytest.raises(MorphoscopeError, match=cause):
        read(text)


def test_a_corner_or_a_centre_is_not_taken_for_a_summary(read):
    assert len(read("x,y\n0,0\n80,0\n0,60\n80,60\n")) == 4
    assert len(read("x,y\n10,10\n30,10\n10,30\n30,30\n20,20\n")) == 5
