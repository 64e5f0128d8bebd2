"""Arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from core.heads.settings import Preset

STUDY = Path("study")
MODELS = Path("cached_models")

StudyFolder = Annotated[
    Path, Option("--study", envvar="MORPHOSCOPE_STUDY", help="The study's folder.")
]
ModelsFolder = Annotated[
    Path, Option("--models", envvar="MORPHOSCOPE_MODELS", help="The folder that holds models.")
]
AsJson = Annotated[bool, Option("--json", help="Print one JSON document.")]
ModelName = Annotated[
    str, Argument(metavar="MODEL", help="A model's name; NAME@2 is its second revision.")
]
SlideNames = Annotated[
    list[str] | None,
    Argument(metavar="SLIDE", help="Names or ids. Without any: every H&E slide."),
]
EncoderName = Annotated[
    str | None,
    Option(
        "--encoder",
        help="A name from `morphoscope encoders`, a timm or transformers id, or a local folder. "
        "Default: the one that the study has features from, else the best for this machine.",
    ),
]
PatchMicrons = Annotated[
    float | None, Option("--patch-um", help="A patch's side in µm. Default: 112.")
]
KeepPen = Annotated[bool, Option("--keep-pen", help="Do not remove what looks like pen marks.")]
SkipHoles = Annotated[
    bool, Option("--skip-holes", help="Do not count fat cells and small lumina as tissue.")
]
Mpp = Annotated[
    float | None, Option("--mpp", help="Microns per pixel, in place of what the files say.")
]
Target = Annotated[str, Option(help="The column of labels to predict.")]
Positive = Annotated[str, Option(help="The class to call positive.")]
Negative = Annotated[
    str | None, Option(help="The other class, or several with commas, if there are more.")
]
GroupBy = Annotated[str | None, Option(help="A column, such as site, whose groups no fold splits.")]
PerSlide = Annotated[
    bool, Option("--per-slide", help="Labels belong to slides. Folds still keep patients whole.")
]
PresetName = Annotated[Preset, Option(help="paper uses the published settings.")]
Folds = Annotated[int, Option(min=2, max=20)]
Seed = Annotated[int, Option("--seed", min=0, max=2**31)]
PrototypeCount = Annotated[
    int | None,
    Option("--prototypes", min=2, max=50, help="How many to find. Default: automatic."),
]
ClusterAddress = Annotated[
    str | None,
    Option(
        "--cluster",
        metavar="ADDRESS",
        help="A Dask scheduler, such as tls://head:8786, whose workers share these folders; "
        "or gpus, for a worker on each GPU of this machine.",
    ),
]
Where = Annotated[
    list[str] | None,
    Option(
        "--where",
        metavar="COLUMN=VALUE",
        help="Only slides with such a label: site=A2, site=A2,B6 or site!=A2. May be repeated.",
    ),
]
UnusedModels = Annotated[Path | None, Option("--models", hidden=True)]
"""So that a script can give every command the same two folders."""
