import io
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy
from PIL import Image
from starlette.testclient import TestClient

from core.pipeline.worker import Worker
from tests import planted, slide_files
from tests.serving import BEARER, TOKEN
from viewer.context import open_context
from viewer.server import create_app

ORIGIN = "http://127.0.0.1:8050"


@pytest.fixture
def stranger(engine, models):
    with open_context(engine.study, models, engine.decoders) as context:
        yield TestClient(create_app(context, TOKEN), ORIGIN)


@pytest.fixture
def client(stranger):
    stranger.headers.update(BEARER)
    return stranger


def pixels(response):
    assert response.status_code == 200
    return np.asarray(Image.open(io.BytesIO(response.content)), float)


def test_nothing_is_served_without_the_token(stranger, add, banded_slide):
    slide = add(banded_slide)
    paths = ["/", "/viewer", "/api/slides", f"/tiles/{slide.id}/0/0_0.jpg", "/_dash-layout"]
    for path in [*paths, "/assets/bridge.js"]:
        assert stranger.get(path).status_code == 401
        assert stranger.get(path, params={"token": "wröng"}).status_code == 401
        assert stranger.get(path, headers={"authorization": "Bearer "}).status_code == 401
        assert stranger.get(path, headers=BEARER).status_code == 200
    assert stranger.post("/_dash-update-component", json={}).status_code == 401


def test_a_browser_trades_the_token_for_a_cookie(stranger):
    traded = stranger.get(f"/viewer?slide=a&token={TOKEN}", follow_redirects=False)
    assert traded.headers["location"] == "./viewer?slide=a"
    assert "HttpOnly" in traded.headers["set-cookie"]
    assert TOKEN not in traded.headers["set-cookie"]
    assert stranger.get("/api/slides").json() == []


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "rebound.example:8050"}, 400),
        ({"host": "localhost.example"}, 400),
        ({"origin": "http://elsewhere.example"}, 403),
        ({"origin": "http://127.0.0.1:9999"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "same-site"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 403),
        ({"origin": ORIGIN, "sec-fetch-site": "same-origin"}, 200),
        ({"host": "[::1]:9000"}, 200),
    ],
)
def test_other_hosts_and_sites_are_refused(client, headers, status):
    assert client.delete("/api/preparation", headers=headers).status_code == status


def test_tiles_make_up_the_slide_and_may_be_cached(client, add, banded_slide):
    slide = client.get(f"/api/slides/{add(banded_slide).id}").json()
    level = slide["levels"][0]
    rows, columns = (-(-level[side] // level[f"tile_{side}"]) for side in ("height", "width"))
    tiles = f"/tiles/{slide['id']}/0"
    whole = np.vstack(
        [
            np.hstack([pixels(client.get(f"{tiles}/{x}_{y}.jpg")) for x in range(columns)])
            for y in range(rows)
        ]
    )
    assert np.abs(whole - planted.picture(planted.bands())).mean() < 2
    pinned = client.get(f"{tiles}/0_0.jpg?v={slide['version']}").headers["cache-control"]
    assert pinned == "private, max-age=31536000, immutable"
    for path in (
        f"{tiles}/{columns}_0.jpg",
        f"{tiles}/-1_0.jpg",
        f"{tiles}9/0_0.jpg",
        "/api/slides/x",
    ):
        assert client.get(path).status_code == 404


def test_an_unreadable_tile_is_named_and_its_neighbour_loads(client, add, tmp_path):
    path = planted.write_slide(tmp_path / "scratched.svs")
    slide_files.damage(path, page=0, column=3, row=3)
    tiles = f"/tiles/{add(path).id}/0"
    broken = client.get(f"{tiles}/3_3.jpg")
    assert (broken.status_code, broken.headers["cache-control"]) == (422, "no-store")
    assert "scratched" in broken.json()["error"]
    assert pixels(client.get(f"{tiles}/4_3.jpg")).shape == (256, 256, 3)


def test_two_sessions_never_get_each_others_tiles_or_maps(client, engine, add, tmp_path):
    slides = [
        add(planted.write_slide(tmp_path / f"{k}.svs", np.full((2, 2 + k), k))) for k in (0, 1)
    ]
    client.post("/api/preparation?model=bands")
    while Worker(engine).run_next():
        pass

    def look(turn):
        kind, slide = turn % 2, slides[turn % 2]
        colour = pixels(client.get(f"/tiles/{slide.id}/0/{turn // 2 % 2}_0.jpg")).mean(axis=(0, 1))
        arrays = safetensors.numpy.load(
            client.get(f"/api/slides/{slide.id}/map?model=bands").content
        )
        return (
            np.abs(colour - planted.COLOURS[kind]).max() < 5 and len(arrays["xy"]) == 4 + 2 * kind
        )

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(look, range(64)))


def test_the_viewer_and_the_command_line_agree(client, engine, add, run, banded_slide, tmp_path):
    path = f"/api/slides/{add(banded_slide).id}"
    assert client.post(f"{path}/watch?model=bands").json()["job"]["state"] == "queued"
    assert Worker(engine).run_next()
    assert client.post(f"{path}/watch?model=bands").json() == {"version": "finished", "job": None}
    assert not Worker(engine).run_next()
    arrays = safetensors.numpy.load(client.get(f"{path}/map?model=bands").content)

    elsewhere = ("--study", tmp_path / "other")
    run("add", banded_slide, *elsewhere)
    run("export", "bands", "banded", "-o", tmp_path / "out.csv", *elsewhere)
    table = np.genfromtxt(tmp_path / "out.csv", delimiter=",", names=True)
    assert (
        np.c_[table["x"], table["y"], table["prototype"]]
        == np.c_[arrays["xy"], arrays["prototype"]]
    ).all()
    assert table["distance"] == pytest.approx(arrays["distance"], abs=1e-5)


def test_opening_a_slide_downloads_nothing(client, engine, add, models, model, banded_slide):
    recipe = type(model.recipe)("uni", "0" * 40)
    card = {key: model.card[key] for key in ("shares", "discovery")}
    models.publish("borrowed", recipe, model.arrays(), card)
    watch = f"/api/slides/{add(banded_slide).id}/watch?model=borrowed"
    client.post(watch)
    Worker(engine).run_next()
    assert client.post(watch).json()["job"]["error_kind"] == "EncoderNotDownloaded"


@pytest.mark.parametrize("box", ["0,0,0,0", "0,0,10,20", "a,b,c,d", "0,0,99999,99999", "1,2,3"])
def test_a_senseless_patch_is_refused(client, add, banded_slide, box):
    assert client.get(f"/api/slides/{add(banded_slide).id}/patches/{box}.jpg").status_code == 400
