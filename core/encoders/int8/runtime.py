"""Runs a compiled encoder."""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from numpy.typing import NDArray

from core.encoders.int8.compiled import Compiled
from core.encoders.int8.library import ov
from core.errors import EncoderError
from core.recipe import PATCH_PX


class ByteEncoder:
    """Each patch goes alone through one core, so its features cannot depend on its batch."""

    precision = "int8"

    def __init__(self, compiled: Compiled) -> None:
        threads = torch.get_num_threads()
        settings = {
            "NUM_STREAMS": str(threads),
            "INFERENCE_NUM_THREADS": threads,
            "ENABLE_CPU_PINNING": False,
            "ENABLE_HYPER_THREADING": True,
            # On some CPUs OpenVINO would pick bfloat16 for what is left in float32.
            "INFERENCE_PRECISION_HINT": "f32",
        }
        try:
            core = ov.Core()
            graph = core.read_model(compiled.graph, compiled.weights)
            self._model = core.compile_model(graph, "CPU", settings)
            # OpenVINO's bindings can deadlock if two threads make their first call at once.
            self._own = threading.local()
            self._encode_one(np.zeros((PATCH_PX, PATCH_PX, 3), np.uint8))
        except RuntimeError as error:
            raise EncoderError(
                f"The compiled encoder cannot be loaded. Delete {compiled.folder} to have it "
                "made again, or use `extract --exact`."
            ) from error
        self.batch_size = max(8, 2 * threads)
        self._pool = ThreadPoolExecutor(threads)

    def start(self, patches: NDArray[np.uint8]) -> Callable[[], NDArray[np.float32]]:
        rows, width = self._pool.map(self._encode_one, patches), self._model.output().shape[1]
        return lambda: np.array(list(rows), np.float32).reshape(-1, width)

    def encode(self, patches: NDArray[np.uint8]) -> NDArray[np.float32]:
        return self.start(patches)()

    def _encode_one(self, patch: NDArray[np.uint8]) -> NDArray[np.float32]:
        if not hasattr(self._own, "request"):
            self._own.request = self._model.create_infer_request()
        return self._own.request.infer([patch.reshape(1, PATCH_PX, PATCH_PX, 3)])[0][0]
