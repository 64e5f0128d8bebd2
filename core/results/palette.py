"""A prototype's default colour and name, which depend on its number alone."""

import colorsys

COLOUR_PATTERN = r"^#[0-9a-fA-F]{6}$"

# Okabe and Ito's colours for colour-blind readers, then some of Paul Tol's.
_COLOURS = (
    *("#0072b2", "#e69f00", "#009e73", "#f0e442", "#cc79a7", "#56b4e9", "#d55e00"),
    *("#332288", "#882255", "#bbcc33", "#aaf0d1", "#664400", "#aa44dd", "#ffccb8"),
)


def prototype_colour(index: int) -> str:
    if index < len(_COLOURS):
        return _COLOURS[index]
    rgb = colorsys.hls_to_rgb(index * 0.618034 % 1, (0.35, 0.55, 0.75)[index % 3], 0.7)
    return "#" + bytes(round(255 * value) for value in rgb).hex()


def prototype_name(index: int) -> str:
    return f"Prototype {index + 1}"
