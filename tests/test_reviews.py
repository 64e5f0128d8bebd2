import numpy as np
import pytest

from core.features.store import find_features
from core.pipeline.analyse import analyse
from core.pipeline.loading import load
from core.results.models import Models
from core.results.similar import find_similar
from core.study.people import Person, Role
from core.study.reviews import amend_review, reviews_of
from tests import planted
from tests.cohorts import patients, write_cohort
from tests.serving import serving


@pytest.fixture
def trained(run, tmp_path):
    table = write_cohort(tmp_path / "in", *patients(12, rows=20, shift=3), slides_each=2)
    run("import-features", table.parent / "features", "--encoder", "made-up")
    run("labels", table)
    run("train", "m", "--target", "marker", "--positive", "Pos", "--head", "linear")
    run("predict", "m")


def test_each_reviewer_has_their_own_review_and_every_version_is_kept(study):
    ann, bo = Person("Ann", Role.editor), Person("Bo", Role.editor)
    amend_review(study, "model", "slide", ann, {"verdict": "agree"})
    amend_review(study, "model", "slide", bo, {"verdict": "unsure"})
    amend_review(study, "model", "slide", ann, {"comment": "Necrotic"})
    amend_review(study, "other", "slide", ann, {"verdict": "disagree"})
    found = [(one.reviewer, one.verdict, one.comment) for one in reviews_of(study, "model")]
    assert found == [("Ann", "agree", "Necrotic"), ("Bo", "unsure", "")]
    assert study.database.run("SELECT count(*) FROM reviews")[0][0] == 4


def test_blind_mode_withholds_a_slides_results_until_it_is_read(trained, study, tmp_path):
    with serving(study.folder, tmp_path / "models") as server:
        client, slide = server.client, server.slide_id("secret-0-0")
        client.params = {"model": "m"}
        path = f"/api/slides/{slide}"
        assert client.post(f"{path}/reviews", json={"reading": "positive"}).status_code == 409
        client.post("/api/blind", json={"blind": True})

        def listed():
            return {row["id"]: row for row in client.get("/api/worklist").json()["slides"]}

        assert not {"call", "label", "patient_call"} & {
            key for row in listed().values() for key in row
        }
        assert "shares" not in listed()[slide]["summary"]
        assert client.get(f"{path}/map").status_code == 403
        assert client.post(f"{path}/patient").status_code == 403
        assert client.post(f"{path}/reviews", json={"verdict": "agree"}).status_code == 403

        client.post(f"{path}/reviews", json={"reading": "negative"}).raise_for_status()
        assert client.get(f"{path}/map").status_code == 200
        assert [name for name, row in listed().items() if "call" in row] == [slide]
        # It would give the patient's other slide away.
        assert listed()[slide]["patient_call"] is None
        assert client.post(f"{path}/patient").json()["call"] is None
        assert client.post(f"{path}/reviews", json={"reading": "positive"}).status_code == 409
        review = client.post(f"{path}/reviews", json={"verdict": "disagree"}).json()
        assert (review["reading"], review["probability"]) == (
            "negative",
            listed()[slide]["call"]["probability"],
        )
        assert client.post(f"{path}/reviews", json={"comment": "x" * 10_001}).status_code == 422

        see_an_earlier_review(client, study, Models(tmp_path / "models"), slide)


def see_an_earlier_review(client, study, models, slide):
    first, path = models.find("m"), f"/api/slides/{slide}/reviews"
    client.post(path, json={"verdict": "agree", "comment": "Necrotic"}).raise_for_status()
    amend_review(study, first.id, slide, Person("Ann", Role.editor), {"verdict": "unsure"})
    arrays = first.arrays()
    arrays["familiarity.centre"] = arrays["familiarity.centre"] + 1
    card = {key: value for key, value in first.card.items() if key != "weights_sha256"}
    models.publish("m", first.recipe, arrays, card)
    assert client.get(path).json()["earlier"] is None, "It would tell of a hidden slide"
    client.post("/api/blind", json={"blind": False})
    found = client.get(path).json()
    assert found["mine"] is None
    said = [found["earlier"][key] for key in ("revision", "verdict", "comment")]
    assert said == [1, "agree", "Necrotic"]
    assert client.get(path, params={"model": "m@1"}).json()["earlier"] is None


def test_similar_patches_are_those_of_a_naive_search_among_other_patients(
    engine, add, model, tmp_path
):
    slides = [
        add(planted.write_slide(tmp_path / f"{n}.svs", planted.bands(3, 6), seed=n))
        for n in range(4)
    ]
    engine.study.slides.describe([slides[0].id, slides[1].id], patient="A")
    engine.study.slides.describe([slides[2].id, slides[3].id], patient="B")
    slides = engine.study.slides.all()
    maps = [analyse(engine, slide, model).arrays for slide in slides]
    prototypes = load(model, "cpu")[0]

    def directions(slide):
        rows = find_features(engine.study, slide, model.recipe).first(99)
        latents = (
            prototypes.embed(prototypes.centres.new_tensor(rows)) - prototypes.centres.mean(0)
        ).numpy()
        return latents / np.linalg.norm(latents, axis=1, keepdims=True)

    found = find_similar(engine.study, model, slides[0], 1344, 448)
    query = directions(slides[0])[(maps[0]["xy"] == (1344, 448)).all(1)][0]
    assert found.here == pytest.approx(directions(slides[0]) @ query, abs=0.02)
    match = found.elsewhere[0]
    assert {one.slide.patient for one in found.elsewhere} == {"B"}
    assert (match.slide.patient, found.searched) == ("B", 36)
    assert planted.kind_at(planted.bands(3, 6), np.array([[match.x, match.y]])) == [2]
    assert match.similarity == pytest.approx(
        max((directions(s) @ query).max() for s in slides[2:]), abs=0.02
    )
