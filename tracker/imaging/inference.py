"""Run networks with ONNX Runtime."""

import hashlib
from functools import cache
from pathlib import Path

import numpy as np
import onnxruntime

from tracker.errors import InputError

WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
_LOG_SEVERITY_ERROR = 3


class Network:
    """A fully convolutional network, loaded from an ONNX file and run on one core."""

    def __init__(self, weights_path: Path) -> None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # `tracker import` runs one photograph on each core.
        # Frames differ in size, so buffers that are preallocated for each size would accumulate.
        options.enable_mem_pattern = False
        options.log_severity_level = _LOG_SEVERITY_ERROR
        try:
            model_bytes = weights_path.read_bytes()
            self._session = onnxruntime.InferenceSession(
                model_bytes, options, ["CPUExecutionProvider"]
            )
        except Exception as error:  # ONNX Runtime's exceptions have no narrower base class.
            raise InputError(
                f"{weights_path} contains no usable weights. "
                "Specify an ONNX file written by `tracker train`."
            ) from error
        model_inputs = self._session.get_inputs()
        self._input_names = [model_input.name for model_input in model_inputs]
        self.input_channel_counts = tuple(model_input.shape[1] for model_input in model_inputs)
        self.digest = hashlib.sha256(model_bytes).hexdigest()[:8]

    def __call__(self, image: np.ndarray) -> np.ndarray:
        """Map a (rows, columns, channels) float32 image to (outputs, rows, columns) logits."""
        return self.compute_outputs(image)[0]

    def compute_outputs(self, *images: np.ndarray) -> list[np.ndarray]:
        """Run on one (rows, columns, channels) float32 image per input, and return every output."""
        batches = [np.ascontiguousarray(image.transpose(2, 0, 1))[None] for image in images]
        outputs = self._session.run(None, dict(zip(self._input_names, batches, strict=True)))
        return [output[0] for output in outputs]


@cache
def load_network(weights_path: Path) -> Network:
    """Load a network. Each file is read once per process."""
    return Network(weights_path)


def sigmoid(logits: np.ndarray) -> np.ndarray:
    """Convert logits to probabilities, in a new array of the same shape."""
    # Clipping prevents overflow. The remaining steps work in place on the clipped copy.
    result = np.asarray(np.maximum(logits, -30))
    np.negative(result, out=result)
    np.exp(result, out=result)
    result += 1
    return np.reciprocal(result, out=result)
