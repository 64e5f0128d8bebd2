import pytest

from core.study.pairs import named_alike
from core.study.slides import Slide


def named(name, patient=None, stain=None):
    return Slide(name, name, Image(), None, patient, stain)


class Image:
    brightfield = True


@pytest.mark.parametrize(
    ("he", "other", "stain"),
    [
        ("case7_HE", "case7_Ki67", "Ki67"),
        ("S-12 A1 H&E", "s-12 a1 ER IHC", "ER"),
        ("block.3", "block.3.ki-67", "ki-67"),
        ("case7_HE", "case17_Ki67", None),
        ("case7_A1_HE", "case7_A2_Ki67", None),
        ("case7_HE", "case7_recut", None),
        ("case7_PR", "case7_ER", None),
    ],
)
def test_only_the_same_name_with_another_stain_is_suggested(he, other, stain):
    found = named_alike(named(he), [named(he), named(other)])
    assert [(slide.name, hint) for slide, hint in found] == ([(other, stain)] if stain else [])


def test_another_patients_slide_and_a_paired_one_are_not_suggested():
    he = named("a_HE", "P1")
    assert not named_alike(
        he, [named("a_ER", "P2"), named("a_PR", "P1", "PR"), named("a_ER", None, "H&E")]
    )
