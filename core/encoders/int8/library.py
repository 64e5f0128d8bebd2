"""OpenVINO, without its telemetry. Import it only from here."""

import sys

# Importing the model converter sends a usage event, and `import openvino` imports it if it can.
# It is the only part that reports anything, and graphs are built here without it.
sys.modules.setdefault("openvino.tools.ovc", None)  # type: ignore[arg-type]

import openvino as ov  # noqa: E402
import openvino.opset13 as op  # noqa: E402

__all__ = ["op", "ov"]
