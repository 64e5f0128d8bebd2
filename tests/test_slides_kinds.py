"""What kind of image a file holds, where its header does not say or says it oddly."""

import cv2
import h5py
import numpy as np
import pytest
from PIL import Image

from core.demo.svs import write_svs
from core.progress import Progress
from core.recipe import TissueSettings
from core.results.tissue import tissue_mask
from core.slides import bands
from core.slides.pixels import read_overview
from core.slides.probe import probe
from core.study.study import Study
from tests import planted
from tests import slide_files as files

HE = planted.picture(planted.bands(2, 3))


def glowing(colours, *, background=0, count=900):
    random = np.random.default_rng(0)
    rgb = np.full((900, 1100, 3), background, np.uint8)
    for x, y in random.integers(0, 1100, (count, 2)).tolist():
        colour = np.array(colours[random.integers(len(colours))]) * random.uniform(0.3, 1)
        cv2.circle(rgb, (x, y), 9, colour.tolist(), -1)
    return cv2.GaussianBlur(rgb, (0, 0), 2)


@pytest.mark.parametrize(
    "rgb",
    [
        glowing([(20, 40, 255), (0, 255, 0), (255, 0, 0)]),
        glowing([(0, 90, 255), (255, 0, 255), (255, 255, 255)], background=30),
        glowing([(0, 200, 255), (255, 200, 0)], count=3000),
        glowing([(255, 255, 255)]),
    ],
    ids=["sparse", "hazy", "crowded", "grey"],
)
def test_fluorescence_saved_as_rgb_is_not_analysed(run, models, tmp_path, rgb):
    Image.fromarray(rgb).save(tmp_path / "if.png")
    assert not probe(tmp_path / "if.png").brightfield
    path = files.write_aperio(tmp_path / "if.svs", rgb)
    assert "fluorescence" in run("add", path, "--stain", "HE").err
    assert "viewed, not analysed" in run("predict", "bands", "if", status=1).err


def test_black_padding_and_dark_stain_are_not_fluorescence(tmp_path):
    dark = np.full((600, 600, 3), (90, 40, 120), np.uint8)
    for rgb in np.pad(HE[:500, :500], ((700, 300), (700, 300), (0, 0))), dark:
        assert probe(files.write_tiff(tmp_path / "a.tif", rgb)).brightfield


def test_brightfield_saved_as_three_channels_keeps_its_colours(tmp_path):
    options = {"compression": None, "photometric": "minisblack", "metadata": {"axes": "CYX"}}
    info = probe(files.write_tiff(tmp_path / "a.ome.tif", np.moveaxis(HE, 2, 0), **options))
    assert info.brightfield
    assert (read_overview(info, 1).rgb == HE).all()
    channels = np.moveaxis(glowing([(255, 0, 0), (0, 255, 255)]), 2, 0)
    assert not probe(files.write_tiff(tmp_path / "b.ome.tif", channels, **options)).brightfield


def test_the_pixel_size_of_files_that_openslide_cannot_help_with(tmp_path):
    assert probe(files.write_aperio(tmp_path / "a.svs", HE, compression="webp")).mpp == 0.5
    assert probe(files.write_ome(tmp_path / "b.ome.tif", HE, PhysicalSizeX=0.25)).mpp == 0.25


def test_a_colour_profile_changes_no_feature(run, tmp_path, encoder):
    for name, profile in ("plain", None), ("profiled", files.swapped_profile()):
        write_svs(tmp_path / f"{name}.svs", HE, mpp=0.5, icc=profile)
        run("add", tmp_path / f"{name}.svs")
    one, other = (row["path"] for row in run("extract", "--encoder", encoder, "--json").json)
    with h5py.File(one) as plain, h5py.File(other) as profiled:
        assert one != other and np.array_equal(plain["features"], profiled["features"])


def test_a_flat_slide_is_counted_as_it_is_read_and_gives_the_same_mask(
    engine, add, tmp_path, monkeypatch
):
    path = files.write_tiff(tmp_path / "flat.tif", planted.picture(planted.bands()))
    engine.study.slides.describe([add(path).id], mpp=0.47)
    slide, counts = engine.study.slides.find("flat"), []
    whole = tissue_mask(Study(tmp_path / "other"), engine.decoders, slide, TissueSettings())

    class Counting(Progress):
        def update(self, stage, done=0, total=0):
            counts.append((done, total))

    monkeypatch.setattr(bands, "BAND_PIXELS", 1_000_000)
    banded = tissue_mask(engine.study, engine.decoders, slide, TissueSettings(), Counting())
    assert counts == [(done, 5) for done in range(5)]
    assert banded.raster == whole.raster
    assert (banded.labels() == whole.labels()).mean() > 0.98


def test_every_real_file_is_added_as_what_it_is(run, study, real_data):
    run("add", real_data / "formats", real_data / "overviews")
    slides = study.slides.all()
    assert len(slides) == 14
    assert [s.name for s in slides if not s.is_he] == ["pen_black_mask", "pen_green_mask"]
    scaled = {slide.name: slide.mpp for slide in slides if slide.mpp}
    assert scaled == {"CMU-1-Small-Region": 0.499, "dicom": 0.499, "OS-1-detail": 0.2271}
