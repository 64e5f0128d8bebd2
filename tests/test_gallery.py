import base64
import csv
import io
import json
import re
import shutil
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import typer
from PIL import Image
from starlette.testclient import TestClient
from typer.testing import CliRunner

from cli.prototypes import prototypes
from core.demo.cohort import TISSUE_TYPES, cohort, planted_types
from core.errors import MorphoscopeError
from core.pipeline import demo
from core.pipeline.analyse import analyse
from core.pipeline.discover import discover
from core.prototypes.settings import DiscoverySettings
from core.results import gallery as galleries
from core.results.gallery import gallery, sample_of
from core.results.index import PatchIndex, each_directions, read_index, write_index
from core.results.naming import describe, descriptions_of, named_prototypes
from core.results.offers import offers_for
from core.results.patch_map import lay_out
from core.slides.decoders import Decoders
from core.study.slides import Slide
from tests import planted
from tests.serving import BEARER, TOKEN
from viewer.context import open_context
from viewer.server import create_app


def index_of(labels, xy=None, side_px=224, **arrays):
    count = len(labels)
    xy = np.c_[np.arange(count), np.zeros(count)] if xy is None else xy
    ones = np.ones(count, np.float32)
    usual = {"distance": ones, "margin": ones, "length": ones}
    usual["direction"] = np.ones((count, 2), np.int8)
    given = (xy.astype(np.int32), np.array(labels, np.int16))
    return PatchIndex(*given, **usual | arrays, side_px=side_px, complete=True)


@pytest.fixture
def analysed(engine, model, add, banded_slide):
    analyse(engine, slide := add(banded_slide), model)
    return slide


@pytest.fixture
def command(study, models):
    app = typer.Typer()
    app.command()(prototypes)

    def command(*arguments, study=study.folder, status=0):
        given = ["bands", *arguments, "--study", study, "--models", models.folder]
        result = CliRunner().invoke(app, list(map(str, given)), catch_exceptions=False)
        assert result.exit_code == status, result.output
        return result.stdout

    return command


def test_patients_take_turns_and_each_kind_is_what_it_says():
    random, sample = np.random.default_rng(0), []
    for number in range(30):
        # Half of the slides are one patient's, and the last has only a stray patch.
        slide = Slide(str(number), "", None, None, f"P{max(number, 14)}", None)
        labels = [0] + [1] * 199 if number == 29 else random.integers(2, size=200)
        distance = random.random(200) + (number == 29)
        sample.append((slide, index_of(labels, distance=distance, margin=random.random(200))))
    indexes = dict(sample)
    for kind, measure in (("typical", "distance"), ("borderline", "margin"), ("random", None)):
        found = gallery(sample, 0, kind)
        assert len(set(found)) == galleries.PER_GALLERY
        assert len({patch.slide.patient for patch in found[:15]}) == 15
        assert max(Counter(patch.slide.patient for patch in found).values()) <= 8
        assert {indexes[patch.slide].prototype[patch.x] for patch in found} == {0}
        if measure:
            assert max(getattr(indexes[one.slide], measure)[one.x] for one in found) < 0.3
    assert gallery(sample, 2, "typical") == []


def test_a_large_study_is_sampled_further_only_for_a_rare_prototype(
    study, model, analysed, monkeypatch
):
    slides = [replace(analysed, id=f"{n:04}", patient=f"P{n // 5}") for n in range(5000)]
    monkeypatch.setattr(study.slides, "all", lambda: slides)
    monkeypatch.setattr(galleries, "read_index", lambda *_: index_of([0, 1, 2]))
    assert len({slide.patient for slide, _ in sample_of(study, model)}) == galleries.SLIDES
    shown = sample_of(study, model, hidden=lambda slide_id: slide_id != "0007")
    assert [slide.id for slide, _ in shown] == ["0007"]
    monkeypatch.setattr(galleries, "read_index", lambda *_: index_of([0, 1]))
    assert len(sample_of(study, model)) == galleries.MAX_SLIDES


def test_a_search_refuses_an_index_from_a_newer_version(study, model, analysed, monkeypatch):
    [(_, directions)] = each_directions(study, model, [analysed])
    assert np.array_equal(directions, read_index(study, model, analysed).direction)
    monkeypatch.setattr("core.results.index.FORMAT", 0)
    with pytest.raises(MorphoscopeError, match="newer Morphoscope"):
        list(each_directions(study, model, [analysed]))


def test_the_map_parts_many_prototypes_and_keeps_twins_together():
    random = np.random.default_rng(1)
    centres = 3 * random.normal(size=(12, 32))
    centres[1] = centres[0] + 1.2 * random.normal(size=32)
    labels = np.repeat(np.arange(12), 100)
    latents = centres[labels] + random.normal(size=(1200, 32))
    latents[-1] = 0.51 * centres[11] + 0.49 * centres[5]
    near = np.sort(np.linalg.norm(latents[:, None] - centres, axis=2), 1)
    xy = lay_out(latents, labels, 1 - near[:, 0] / near[:, 1])
    islands = np.stack([np.median(xy[labels == label], 0) for label in range(12)])
    assert np.mean(np.linalg.norm(xy[:, None] - islands, axis=2).argmin(1) == labels) > 0.97
    assert np.linalg.norm(islands - islands[0], axis=1).argsort()[1] == 1
    way = islands[5] - islands[11]
    assert 0.2 < (xy[-1] - islands[11]) @ way / (way @ way) < 0.7
    for few in (1, 2):
        assert np.isfinite(lay_out(latents[:few], np.arange(few), np.zeros(few))).all()


def test_after_a_refit_the_old_text_is_offered_and_not_applied(engine, models, model, analysed):
    study = engine.study

    def kinds_of(model):
        index = read_index(study, model, analysed)
        kinds = planted.kind_at(planted.bands(), index.xy)
        return [int(np.median(kinds[index.prototype == one])) for one in range(3)]

    for index, kind in enumerate(kinds_of(model)):
        if kind != 2:
            describe(study, model, index, {"description": f"Kind {kind}"}, seen={}, author="Ann")
    settings = DiscoverySettings(prototypes=3, seed=5)
    refit = discover(engine, models, "bands", [analysed], model.recipe, settings).model
    # Whatever order the fit gave, the numbers and the rows must not be what matches them.
    index = read_index(study, refit, analysed)
    old = read_index(study, model, analysed).prototype
    shift = 1 if (index.prototype == old).any() else 0
    write_index(
        study, refit, analysed, index_of((index.prototype[::-1] + shift) % 3, index.xy[::-1])
    )
    assert not any(one.has_text for one in descriptions_of(study, refit))
    sample = sample_of(study, refit)
    offers = offers_for(study, models, refit, sample)
    expected = [None if kind == 2 else f"Kind {kind}" for kind in kinds_of(refit)]
    assert [offer and offer.description for offer in offers] == expected
    assert {(offer.model, offer.overlap) for offer in offers if offer} == {("bands@1", 1)}
    other = replace(refit, recipe=replace(refit.recipe, revision="other"))
    assert offers_for(study, models, other, sample) == [None] * 3


def colours_in(atlas):
    """For each prototype, the planted kinds that its pictures show."""

    def kind(text):
        mean = np.asarray(Image.open(io.BytesIO(base64.b64decode(text)))).mean((0, 1))
        return int(np.abs(planted.COLOURS - mean).sum(1).argmin())

    sections = atlas.read_text("utf-8").split("<section")[1:]
    return [{kind(text) for text in re.findall('base64,([^"]+)', part)} for part in sections]


def test_exports_keep_text_as_text_and_pictures_travel_only_if_asked(
    study, model, analysed, command, tmp_path
):
    changes = {"name": "=SUM(1)", "description": '<script>alert("壊死")</script>\n{{ 7 * 7 }}'}
    describe(study, model, 1, changes, seen={}, author="<b>Ann")
    listed = json.loads(command("--json", "-o", tmp_path / "t.csv"))
    assert changes.items() <= listed[1].items()
    rows = list(csv.DictReader(io.StringIO((tmp_path / "t.csv").read_text("utf-8-sig"))))
    assert (rows[1]["name"], rows[1]["description"]) == ("'=SUM(1)", changes["description"])
    assert [float(row["share"]) for row in rows] == pytest.approx([1 / 3] * 3)
    command("-o", tmp_path / "t.pdf", status=2)

    atlas = tmp_path / "atlas.html"
    assert "=SUM(1)" in command("-o", atlas)
    page, kinds = atlas.read_text("utf-8"), colours_in(atlas)
    assert "&lt;script&gt;alert(&#34;壊死&#34;)&lt;/script&gt;\n{{ 7 * 7 }}" in page
    assert not re.search("<script|<b>Ann|banded|https?:", page)
    assert sorted(map(tuple, kinds)) == [(0,), (1,), (2,)]
    for option, expected in (
        ((), [set()] * 3),
        (["--examples"], kinds),
        (["--no-examples"], [set()] * 3),
    ):
        command(*option)
        command("-o", atlas, study=tmp_path / "no slides")
        assert colours_in(atlas) == expected


def test_an_unreadable_slide_leaves_the_atlas_without_its_pictures(
    engine, models, model, add, tmp_path
):
    path = planted.write_slide(tmp_path / "gone.svs", seed=77)
    analyse(engine, add(path), model)
    shutil.move(path, tmp_path / "moved")
    with (
        Decoders(1) as decoders,
        open_context(engine.study, models, decoders) as context,
    ):
        client = TestClient(create_app(context, TOKEN), "http://127.0.0.1:8050", headers=BEARER)
        assert client.get("/api/prototypes/atlas.html?model=bands").text.count("No picture") == 3
        assert "no pictures" in client.post("/api/prototypes/examples?model=bands").json()["error"]


def test_the_demo_names_what_was_planted_and_spares_what_people_wrote(study, model, analysed):
    case, fat = cohort()[0], TISSUE_TYPES.index("fat")
    xy = 112 * np.indices((90, 60)).reshape(2, -1).T
    quarters = np.stack(
        [planted_types(case, xy + 208 * np.array(step), 16) for step in np.ndindex(2, 2)]
    )
    glass, kinds = (quarters < 0).sum(0), np.ptp(quarters, 0)
    chosen = [(quarters == fat).all(0), glass == 2, (glass == 0) & (kinds > 0)]
    chosen[2] &= (quarters == quarters[0]).sum(0) == 2
    labels = np.repeat(range(3), [some.sum() for some in chosen])
    write_index(study, model, analysed, index_of(labels, np.concatenate([xy[s] for s in chosen])))
    demo.describe_from_layout(study, model, {analysed: case})
    written = descriptions_of(study, model)
    assert [one.name.split(":")[0] for one in written] == ["Fat", "Tissue edge", "Mixed"]
    assert all("Synthetic tissue" in one.description for one in written)
    assert {one.author for one in written} == {"Generated from the synthetic layout"}
    describe(study, model, 0, {"name": "Adipose"}, seen={"name": ["Fat"]}, author="Ann")
    demo.describe_from_layout(study, model, {analysed: case})
    assert named_prototypes(study, model)[0].name == "Adipose"
