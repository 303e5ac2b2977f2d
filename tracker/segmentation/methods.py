"""A common interface to the three segmentation methods."""

from dataclasses import dataclass
from pathlib import Path

from tracker.anatomy.prediction import load_anatomy_network
from tracker.anatomy.preprocess import PreprocessedImage
from tracker.errors import InputError
from tracker.imaging.annotations import load_annotation_network
from tracker.imaging.inference import WEIGHTS_DIRECTORY, Network, load_network
from tracker.records import DEFAULT_METHOD, EXUDATE, LESION_TYPES, METHODS, LesionType
from tracker.segmentation import fcm, hybrid, rtcnet
from tracker.segmentation.context_classifier import load_context_network
from tracker.segmentation.prediction import LesionPrediction
from tracker.segmentation.result import Segmentation

ANALYSIS_VERSION = 3  # Increment it when a code change alters the analysis of a stored photograph.
# The number of channels of each input. A lesion network reads the colour as well as the contrast.
EXUDATE_INPUT_CHANNELS = (3,)
LESION_INPUT_CHANNELS = (3, 4)


@dataclass(frozen=True)
class Method:
    """The name of a segmentation method, with optional custom weights.

    The weights replace the exudate network or the lesion network, whichever they are.
    """

    name: str = DEFAULT_METHOD
    weights: Path | None = None

    def __post_init__(self) -> None:
        if self.name not in METHODS:
            raise InputError(f"There is no method {self.name!r}. Use one of: {', '.join(METHODS)}.")
        if self.weights and self.name == "fcm":
            raise InputError(
                f"The fcm method takes no weights, but weights is {self.weights}. "
                "Use the hybrid or rtcnet method with them."
            )

    @property
    def version(self) -> str:
        """`ANALYSIS_VERSION`, followed by the digest of each network that finds exudates."""
        networks = [load_anatomy_network(), load_annotation_network()]
        if self.name != "fcm":
            networks += [load_context_network(), self.exudate_network]
        digests = [network.digest for network in networks]
        return "-".join([str(ANALYSIS_VERSION), *digests])

    @property
    def lesion_types(self) -> tuple[LesionType, ...]:
        """The lesion types that the method segments."""
        return (EXUDATE,) if self.name == "fcm" else LESION_TYPES

    @property
    def exudate_network(self) -> Network:
        """The network that segments exudates."""
        return self._select_network(EXUDATE_INPUT_CHANNELS, "exudates.onnx")

    @property
    def lesion_network(self) -> Network:
        """The network that segments the other lesion types and grades the image."""
        return self._select_network(LESION_INPUT_CHANNELS, "lesions.onnx")

    def segment_exudates(self, preprocessed: PreprocessedImage) -> Segmentation:
        """Segment the exudates of a preprocessed image."""
        if self.name == "fcm":
            return fcm.segment_exudates(preprocessed)
        segmentation = rtcnet.segment_exudates(preprocessed, self.exudate_network)
        return self._outline_lesions(segmentation, preprocessed, EXUDATE)

    def segment_lesions(
        self, preprocessed: PreprocessedImage, prediction: LesionPrediction, lesion_type: LesionType
    ) -> Segmentation:
        """Segment one type of lesion from the `prediction` of `lesion_network`."""
        segmentation = prediction.build_segmentation(lesion_type, preprocessed.frame.field_mask)
        return self._outline_lesions(segmentation, preprocessed, lesion_type)

    def _outline_lesions(
        self, segmentation: Segmentation, preprocessed: PreprocessedImage, lesion_type: LesionType
    ) -> Segmentation:
        if self.name == "rtcnet":
            return segmentation
        return hybrid.outline_lesions(segmentation, preprocessed, lesion_type.polarity)

    def _select_network(self, input_channels: tuple[int, ...], shipped_file_name: str) -> Network:
        """Return the custom network if it has these inputs, and otherwise the shipped one."""
        if self.weights:
            network = load_network(self.weights)
            if network.input_channel_counts == input_channels:
                return network
            if network.input_channel_counts not in (EXUDATE_INPUT_CHANNELS, LESION_INPUT_CHANNELS):
                raise InputError(
                    f"{self.weights} is not an exudate network or a lesion network: its inputs "
                    f"have {network.input_channel_counts} channels. Train the slim preset."
                )
        return load_network(WEIGHTS_DIRECTORY / shipped_file_name)
