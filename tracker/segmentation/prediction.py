"""Run the lesion network, which scores every lesion type and grades the image."""

from dataclasses import dataclass

import numpy as np

from tracker.anatomy.preprocess import PreprocessedImage
from tracker.imaging.contrast import normalize_colour
from tracker.imaging.inference import Network, sigmoid
from tracker.records import LESION_TYPES, LesionType
from tracker.segmentation.result import Segmentation


@dataclass(frozen=True, eq=False)
class LesionPrediction:
    """The outputs of the lesion network for one frame."""

    pixel_logits: np.ndarray  # (types, rows, columns) float32, in the order of `LESION_TYPES`
    retinopathy_logit: float  # that the ICDR grade is at least 1
    referable_logit: float  # that it is at least 2

    def build_segmentation(self, lesion_type: LesionType, field_mask: np.ndarray) -> Segmentation:
        """Convert the logits of one type into a segmentation whose membership is its score."""
        logits = self.pixel_logits[LESION_TYPES.index(lesion_type)]
        score = sigmoid(logits)
        score *= field_mask
        competing_logits = [
            self.pixel_logits[index]
            for index, other_type in enumerate(LESION_TYPES)
            if other_type != lesion_type and other_type.polarity == lesion_type.polarity
        ]
        return Segmentation(
            score=score,
            membership=score,
            logits=logits,
            calibration=lesion_type.calibration,
            retinopathy_logit=self.retinopathy_logit,
            competing_logits=competing_logits,
        )


def predict_lesions(preprocessed: PreprocessedImage, network: Network) -> LesionPrediction:
    """Run a lesion network on a preprocessed image."""
    frame = preprocessed.frame
    colour = normalize_colour(frame.pixels, frame.field_mask, preprocessed.illuminated)
    pixel_logits, grade_logits = network.compute_outputs(preprocessed.contrast, colour)
    return LesionPrediction(pixel_logits, float(grade_logits[0]), float(grade_logits[1]))
