"""One contender turns the first patches of a slide into features, and prints how long it took.

    python contenders.py plain|lazyslide|morphoscope JOB.json

Each imports only what it uses, because LazySlide lives in an environment of its own.
"""

import itertools
import json
import sys
import time
from pathlib import Path

STARTED = time.perf_counter()
PATCH_PX = 224
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def load(folder, device, layout):
    import torch

    if "architecture" in json.loads(Path(folder, "config.json").read_text()):
        import timm

        model = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0)
        forward = model
    else:
        from transformers import AutoModel

        model = AutoModel.from_pretrained(folder)

        def forward(pixels):
            return model(pixels).last_hidden_state[:, 0]

    layout = getattr(torch, layout)
    model.eval().to(device, memory_format=layout)
    return lambda pixels: forward(pixels.contiguous(memory_format=layout))


def transform():
    import torch
    from torchvision.transforms import v2

    resize = v2.Resize((PATCH_PX, PATCH_PX), v2.InterpolationMode.BICUBIC)
    steps = v2.ToImage(), resize, v2.ToDtype(torch.float32, scale=True), v2.Normalize(MEAN, STD)
    return v2.Compose(steps)


class Patches:
    def __init__(self, job, count):
        self.path, self.side, self.xy = job["slide"], job["side"], job["xy"][:count]
        self.transform, self.slide = transform(), None

    def __len__(self):
        return len(self.xy)

    def __getitem__(self, index):
        import openslide

        self.slide = self.slide or openslide.OpenSlide(self.path)
        region = self.slide.read_region(self.xy[index], 0, (self.side, self.side))
        return self.transform(region.convert("RGB"))


def plain(job):
    """It is handed the patches' positions, so its start is spared finding the tissue."""
    import torch

    device = job["device"]
    model = load(job["weights"], device, job["layout"])

    @torch.inference_mode()
    def run(count, batch, workers, compiled):
        options = {"num_workers": workers, "pin_memory": device == "cuda"}
        with torch.autocast("cuda", enabled=job["half"]):
            for pixels in torch.utils.data.DataLoader(Patches(job, count), batch, **options):
                model(pixels.to(device, non_blocking=True)).cpu()

    return race(run, job, compiling=False)


def lazyslide(job):
    import lazyslide as zs
    from wsidata import open_wsi
    from wsidata.io import subset_tiles

    model = load(job["weights"], job["device"], job["layout"])
    slide = open_wsi(job["slide"], store=None)
    zs.pp.find_tissues(slide)
    # It will not enlarge, so it cuts 224 px where we cut 222 px of a 0.505 µm slide.
    zs.pp.tile_tissues(slide, PATCH_PX, mpp=max(0.5, slide.properties.mpp))

    def run(count, batch, workers, compiled):
        import torch

        subset_tiles(slide, "tiles", list(range(count)), new_key="timed")
        zs.tl.feature_extraction(
            slide,
            torch.compile(model) if compiled else model,
            model_name="timed",
            tile_key="timed",
            transform=transform(),
            device=job["device"],
            amp=job["half"],
            batch_size=batch,
            num_workers=workers,
            pbar=False,
        )

    return race(run, job, compiling=job["compile"])


def race(run, job, *, compiling):
    """Times the best of several settings. Finding them, and compiling, are not counted."""
    ready_s = time.perf_counter() - STARTED

    def per_s(count, settings):
        started = time.perf_counter()
        run(count, *settings)
        return count / (time.perf_counter() - started)

    run(1, 1, 0, False)
    trial = max(job["batches"]) if job["device"] == "cpu" else job["count"] // 4
    choices = itertools.product(job["batches"], job["workers"], [False])
    best = max(choices, key=lambda settings: per_s(trial, settings))
    finalists = [best]
    if compiling:
        finalists.append((*best[:2], True))
        run(best[0], *finalists[1])
    rate, settings = max((per_s(job["count"], settings), settings) for settings in finalists)
    words = "batch {}, {} readers".format(*settings) + ", compiled" * settings[2]
    return {"ready_s": ready_s, "per_s": rate, "settings": words}


def morphoscope(job):
    from core.pipeline.engine import Engine
    from core.pipeline.extract import ENCODING, sample
    from core.progress import Progress
    from core.study.study import Study

    class Stopwatch(Progress):
        """The first batch belongs to the start: a slide waits for it once, not at every count."""

        ready, first = 0.0, 0

        def update(self, stage, done=0, total=0):
            if stage == ENCODING and done and not self.first:
                self.ready, self.first = time.perf_counter(), done

    if "compile_after_s" in job:
        from core.encoders import cuda

        cuda.COMPILE_AFTER_S = job["compile_after_s"]
    study, watch = Study(Path(job["study"])), Stopwatch()
    with Engine(study, download=False, runtimes=Path(job["models"])) as engine:
        recipe = engine.recipe(job["encoder"])
        engine.ahead.expect(slides := study.slides.all())
        done = 0
        for slide in slides:
            done += len(sample(engine, slide, recipe, job["count"] - done, progress=watch)[0])
        rate = (done - watch.first) / (time.perf_counter() - watch.ready)
        precision = engine.encoder(recipe).precision
    return {"ready_s": watch.ready - STARTED, "per_s": rate, "settings": precision}


if __name__ == "__main__":
    contender = {"plain": plain, "lazyslide": lazyslide, "morphoscope": morphoscope}[sys.argv[1]]
    print(json.dumps(contender(json.loads(Path(sys.argv[2]).read_text()))))
