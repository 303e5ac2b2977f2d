"""Align and compare pairs of photographs, and cache each result in a form that can be stored."""

from collections.abc import Callable, Collection
from enum import StrEnum
from typing import Any, NamedTuple

from tracker.comparison.duplicates import is_duplicate_image, is_possible_duplicate
from tracker.comparison.presence import PresenceLabels, compare_outlines
from tracker.comparison.thresholds import Thresholds
from tracker.errors import RegistrationError
from tracker.features import ImageFeatures, compute_digest
from tracker.registration.estimate import estimate_alignment
from tracker.registration.keypoints import Keypoints, compute_mirrored_keypoints, get_keypoints
from tracker.registration.transform import Alignment

# Increment a version when a code change alters its result for the same two analyses.
ALIGNMENT_VERSION = 1
COMPARISON_VERSION = 2


class ResultKind(StrEnum):
    """The kind of a cached result. The values are stored in the database."""

    REGISTRATION = "registration"
    MIRROR = "mirror"
    DUPLICATE = "copy"
    COMPARISON = "comparison"


class PairKey(NamedTuple):
    """The key of a cached result. It equals the 4-tuple that `tracker.database` loads and saves."""

    kind: str  # the value of a `ResultKind`
    first_key: str  # `ImageFeatures.key`
    second_key: str
    stamp: str  # the result of `InputVersions.to_stamp`


class InputVersions(NamedTuple):
    """The versions and digests that a result depends on. Only comparisons have the last three."""

    alignment_version: str
    first_digest: str
    second_digest: str
    comparison_version: str | None = None
    first_manual_digest: str | None = None
    second_manual_digest: str | None = None

    def to_stamp(self) -> str:
        """Format the value of the database column `stamp`."""
        return "-".join(value for value in self if value is not None)

    @classmethod
    def from_stamp(cls, stamp: str) -> "InputVersions":
        """Parse the result of `to_stamp`."""
        return cls(*stamp.split("-", maxsplit=len(cls._fields) - 1))


class _OrderedPair(NamedTuple):
    """Two images sorted by content, so that a result does not depend on the argument order."""

    first: ImageFeatures
    second: ImageFeatures
    is_swapped: bool

    @classmethod
    def from_features(cls, first: ImageFeatures, second: ImageFeatures) -> "_OrderedPair":
        if (first.metadata.digest, first.key) > (second.metadata.digest, second.key):
            return cls(second, first, is_swapped=True)
        return cls(first, second, is_swapped=False)


class PairCache:
    """Aligns and compares photographs, computing each result at most once.

    Parameters
    ----------
    thresholds : Thresholds
        The thresholds for presence labels.
    results : dict, optional
        JSON-serializable results by `PairKey`, or by an equal tuple. It is updated in place.
    """

    def __init__(
        self, thresholds: Thresholds, results: dict[tuple[str, str, str, str], Any] | None = None
    ) -> None:
        self.thresholds = thresholds
        self.results = {} if results is None else results
        thresholds_digest = compute_digest(repr(thresholds.presence_thresholds).encode())
        self._comparison_version = f"{COMPARISON_VERSION}.{thresholds_digest}"

    def get_alignment(self, first: ImageFeatures, second: ImageFeatures) -> Alignment | None:
        """Return the alignment of two frames, or None if their vessels do not match."""
        pair = _OrderedPair.from_features(first, second)

        def compute_alignment() -> list[Any] | None:
            return _estimate_alignment_json(get_keypoints(pair.first), get_keypoints(pair.second))

        serialized = self._get_or_compute(ResultKind.REGISTRATION, pair, compute_alignment)
        if serialized is None:
            return None
        alignment = Alignment.from_json(serialized)
        return alignment.swap_images() if pair.is_swapped else alignment

    def are_mirrored(self, first: ImageFeatures, second: ImageFeatures) -> bool:
        """Return whether the vessels of one photograph match the mirror image of the other."""
        pair = _OrderedPair.from_features(first, second)

        def compute_mirrored_alignment() -> list[Any] | None:
            return _estimate_alignment_json(
                get_keypoints(pair.first), compute_mirrored_keypoints(pair.second)
            )

        serialized = self._get_or_compute(ResultKind.MIRROR, pair, compute_mirrored_alignment)
        return bool(serialized)

    def are_duplicates(
        self, first: ImageFeatures, second: ImageFeatures, third: ImageFeatures
    ) -> bool:
        """Return whether two photographs are the same image.

        Their alignments with `third` exclude most pairs without another registration.
        """
        pair = _OrderedPair.from_features(first, second)
        return self._get_or_compute(
            ResultKind.DUPLICATE, pair, lambda: self._is_duplicate_pair(pair, third)
        )

    def get_presence_labels(
        self, first: ImageFeatures, second: ImageFeatures
    ) -> PresenceLabels | None:
        """Return the presence of each image's outlines in the other, or None if unalignable."""
        pair = _OrderedPair.from_features(first, second)
        serialized = self._get_or_compute(
            ResultKind.COMPARISON, pair, lambda: self._compute_presence_json(pair)
        )
        if serialized is None:
            return None
        labels = PresenceLabels.from_json(serialized)
        return labels.swap_images() if pair.is_swapped else labels

    def evict_stale_entries(self, current_analyses: Collection[tuple[str, str]]) -> None:
        """Remove the results of other versions, other thresholds or other analyses.

        `current_analyses` contains the `key` and the `metadata.digest` of each valid analysis.
        """
        for stored_key in list(self.results):
            if not self._is_current(PairKey(*stored_key), current_analyses):
                del self.results[stored_key]

    def _is_current(self, key: PairKey, current_analyses: Collection[tuple[str, str]]) -> bool:
        versions = InputVersions.from_stamp(key.stamp)
        is_comparison = key.kind == ResultKind.COMPARISON
        if is_comparison and versions.comparison_version != self._comparison_version:
            return False
        return (
            versions.alignment_version == str(ALIGNMENT_VERSION)
            and (key.first_key, versions.first_digest) in current_analyses
            and (key.second_key, versions.second_digest) in current_analyses
        )

    def _get_or_compute(
        self, kind: ResultKind, pair: _OrderedPair, compute_result: Callable[[], Any]
    ) -> Any:
        key = self._build_key(kind, pair)
        if key not in self.results:
            self.results[key] = compute_result()
        return self.results[key]

    def _build_key(self, kind: ResultKind, pair: _OrderedPair) -> PairKey:
        versions = InputVersions(
            str(ALIGNMENT_VERSION), pair.first.metadata.digest, pair.second.metadata.digest
        )
        if kind == ResultKind.COMPARISON:
            versions = versions._replace(
                comparison_version=self._comparison_version,
                first_manual_digest=pair.first.manual_outlines_digest,
                second_manual_digest=pair.second.manual_outlines_digest,
            )
        return PairKey(kind.value, pair.first.key, pair.second.key, versions.to_stamp())

    def _is_duplicate_pair(self, pair: _OrderedPair, third: ImageFeatures) -> bool:
        if third not in (pair.first, pair.second):
            third_to_first = self.get_alignment(third, pair.first)
            third_to_second = self.get_alignment(third, pair.second)
            if (
                third_to_first is not None
                and third_to_second is not None
                and not is_possible_duplicate(pair.first, third_to_first, third_to_second)
            ):
                return False
        alignment = self.get_alignment(pair.first, pair.second)
        return alignment is not None and is_duplicate_image(pair.first, pair.second, alignment)

    def _compute_presence_json(self, pair: _OrderedPair) -> list[Any] | None:
        alignment = self.get_alignment(pair.first, pair.second)
        if alignment is None:
            return None
        corners = get_keypoints(pair.first).corners
        labels = compare_outlines(pair.first, pair.second, alignment, corners, self.thresholds)
        return labels.to_json()


def _estimate_alignment_json(first: Keypoints, second: Keypoints) -> list[Any] | None:
    try:
        return estimate_alignment(first, second).to_json()
    except RegistrationError:
        return None
