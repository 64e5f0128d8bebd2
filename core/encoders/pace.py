"""How much an encoder gets through in a given time."""

from core.encoders.registry import gflops

# A minute's arithmetic on a modest machine of each kind. These are fixed, not measured, so that
# the same slides and seed give the same sample however busy the machine is.
_GFLOP_A_MINUTE = {"cpu": 1200 * gflops("dinov2-small"), "mps": 100_000.0, "cuda": 1_000_000.0}
COMPILED_GAIN = 2
MIN_SAMPLE = 600
MAX_SAMPLE = 20_000


def sample_size(encoder: str, device: str) -> int:
    """The patches that discovery encodes: about a minute's worth, but enough to be stable."""
    return min(MAX_SAMPLE, max(MIN_SAMPLE, round(_GFLOP_A_MINUTE[device] / gflops(encoder))))
