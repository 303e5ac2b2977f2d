"""The public functions that need no database."""

from pathlib import Path

from tracker import analysis
from tracker.analysis import Analysis
from tracker.comparison.pair_cache import PairCache
from tracker.comparison.thresholds import Thresholds
from tracker.imaging.threads import limit_threads
from tracker.io.images import read_image
from tracker.progression.compare import compare_analyses
from tracker.records import DEFAULT_METHOD, Comparison, PathLike
from tracker.registration.result import Registration, RegistrationInput, register_images
from tracker.segmentation.methods import Method


def analyze(
    photo: PathLike, method: str = DEFAULT_METHOD, *, weights: PathLike | None = None
) -> Analysis:
    """Locate the anatomy and segment the exudates of one photograph.

    Parameters
    ----------
    photo : path-like
        A JPEG, PNG, TIFF, BMP or DICOM file.
    method : {"hybrid", "rtcnet", "fcm"}
        The segmentation method.
    weights : path-like, optional
        An exudate network from `tracker train`, to use instead of the bundled one.

    Returns
    -------
    Analysis
        If it is not `gradable`, `reason` states why, and nothing is measured.

    Raises
    ------
    InputError
        If the file is not a readable colour image.

    Examples
    --------
    >>> tracker.analyze("visit.jpg").area_mm2
    """
    weights_path = Path(weights).resolve() if weights else None
    segmentation_method = Method(method, weights_path)
    with limit_threads():
        return analysis.analyze_image(read_image(Path(photo)), str(photo), segmentation_method)


def register(first: PathLike | Analysis, second: PathLike | Analysis) -> Registration:
    """Align two photographs of one eye by their vessels.

    Parameters
    ----------
    first, second : path-like or Analysis
        The photographs.

    Returns
    -------
    Registration
        The transform from pixels of `second` to pixels of `first`.

    Raises
    ------
    RegistrationError
        If their vessels do not match. There is no approximate fallback.

    Examples
    --------
    >>> tracker.register("first.jpg", "second.jpg").map_points([(812, 640)])
    """
    with limit_threads():
        return register_images(_load_registration_input(first), _load_registration_input(second))


def compare(
    first: PathLike | Analysis,
    second: PathLike | Analysis,
    method: str | None = None,
    *,
    weights: PathLike | None = None,
) -> Comparison:
    """Measure the change in exudates between two photographs of one eye.

    Parameters
    ----------
    first, second : path-like or Analysis
        The earlier photograph and the later one.
    method, weights : optional
        As for `analyze`. If one photograph is an `Analysis`, they default to its method and
        weights.

    Returns
    -------
    Comparison
        The verdict is `not_comparable`, with a reason, if either photograph is ungradable or their
        vessels do not match.

    Examples
    --------
    >>> tracker.compare("january.jpg", "june.jpg").verdict
    """
    default_method = _get_default_method(first, second)
    method = method or default_method.name
    if not weights:
        weights = None if method == "fcm" else default_method.weights
    if not isinstance(first, Analysis):
        first = analyze(first, method, weights=weights)
    if not isinstance(second, Analysis):
        second = analyze(second, method, weights=weights)
    with limit_threads():
        return compare_analyses(first, second, PairCache(Thresholds()))


def _load_registration_input(photo: PathLike | Analysis) -> RegistrationInput:
    if isinstance(photo, Analysis):
        return RegistrationInput.from_analysis(photo)
    return RegistrationInput.from_image(read_image(Path(photo)), str(photo))


def _get_default_method(*photos: PathLike | Analysis) -> Method:
    """Return the method of the first `Analysis` in `photos`, or else the package's default."""
    for photo in photos:
        if isinstance(photo, Analysis):
            return photo.method
    return Method()
