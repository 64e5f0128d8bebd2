"""Fourteen labelled slides of a few kilobytes each. The positive ones have a third tissue."""

import numpy as np

from core.labels.join import join_table
from core.study.intake import add_paths
from tests import planted

COUNT = 14


def add_cohort(study, decoders, folder):
    folder.mkdir(parents=True)
    table = ["slide_id,patient_id,Marker"]
    for number in range(COUNT):
        kinds = planted.bands(3, 6)
        kinds = np.where(kinds == 2, 2 * (number % 2), kinds)
        planted.write_slide(folder / f"s{number}.svs", kinds, seed=number, mpp=4, side=28)
        table.append(f"s{number},p{number},{'Pos' if number % 2 else 'Neg'}")
    add_paths(study, decoders, [folder])
    join_table(study, "labels.csv", "\n".join(table).encode())
    return study.slides.all()
