"""Create the model of each preset, and convert its weights to and from ONNX."""

import io
import warnings
from pathlib import Path

import onnx
import torch

from tracker.errors import InputError
from tracker.imaging.inference import WEIGHTS_DIRECTORY
from tracker.io.atomic_write import open_atomic
from tracker.research.training.lesions.network import COLOUR_CHANNELS, LesionNet
from tracker.research.training.lesions.teacher import TeacherNet
from tracker.research.training.network import PRESETS, RTCNet


def get_shipped_weights(preset: str) -> Path | None:
    """Return the path of a preset's shipped weights, or None if it has none."""
    if preset in ("paper", "teacher"):
        return None
    stem = "exudates" if preset == "slim" else preset
    return WEIGHTS_DIRECTORY / f"{stem}.onnx"


def create_model(preset: str, weights_path: Path | None) -> torch.nn.Module:
    """Create a preset's model with the weights of a file, or else with its initial weights."""
    model: torch.nn.Module
    if preset == "lesions":
        model = LesionNet()
    elif preset == "teacher":
        model = TeacherNet(pretrained=weights_path is None)
    else:
        model = RTCNet(preset)
    if weights_path:
        _load_onnx(model, preset, weights_path)
    return model


def save_onnx(model: torch.nn.Module, preset: str, output_path: Path) -> None:
    """Export `model` with unfolded batch norms, so that one file serves inference and training."""
    if preset in PRESETS:
        inputs = {"frame": torch.zeros(1, PRESETS[preset].in_channels, 64, 64)}
        output_names = ["logits"]
    else:
        inputs = {
            "frame": torch.zeros(1, 3, 64, 64),
            "colour": torch.zeros(1, COLOUR_CHANNELS, 8, 8),
        }
        output_names = ["logits", "grade_logits"]
    dynamic_axes = {name: {0: "batch", 2: f"{name}_rows", 3: f"{name}_columns"} for name in inputs}
    buffer = io.BytesIO()
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            model.cpu().eval(),
            tuple(inputs.values()),
            buffer,  # type: ignore[arg-type]
            input_names=list(inputs),
            output_names=output_names,
            dynamic_axes=dynamic_axes,
            do_constant_folding=False,
            training=torch.onnx.TrainingMode.PRESERVE,
            dynamo=False,  # That exporter writes source paths into the file and renames weights.
        )
    with open_atomic(output_path) as file:
        file.write(buffer.getvalue())


def _load_onnx(model: torch.nn.Module, preset: str, weights_path: Path) -> None:
    try:
        graph = onnx.load(weights_path).graph
        tensors = {
            initializer.name: torch.tensor(onnx.numpy_helper.to_array(initializer))
            for initializer in graph.initializer
        }
        # The exporter stores equal tensors once, and names the others with Identity nodes.
        for node in graph.node:
            if node.op_type == "Identity" and node.input[0] in tensors:
                tensors[node.output[0]] = tensors[node.input[0]]
        model.load_state_dict(tensors)
    except Exception as error:  # A missing file, a protobuf error or a shape mismatch.
        raise InputError(
            f"{weights_path} contains no weights for the preset {preset!r}. "
            "Use a file that `tracker train` wrote."
        ) from error
