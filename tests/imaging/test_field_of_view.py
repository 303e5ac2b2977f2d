import numpy as np
import pytest
import skimage.data

from tracker.imaging.field_of_view import find_field_of_view


@pytest.mark.parametrize("seed", range(12))
def test_field_of_view_is_located_inside_random_margin(seed):
    rng = np.random.default_rng(seed)
    retina = skimage.data.retina()[::2, ::2]
    top, bottom, left, right = rng.integers(30, 300, 4)
    margin_level = rng.integers(256)
    pixels = np.pad(retina, ((top, bottom), (left, right), (0, 0)), constant_values=margin_level)

    expected = find_field_of_view(retina)
    actual = find_field_of_view(pixels)

    assert actual.unsupported_reason is None
    assert actual.x - left == pytest.approx(expected.x, abs=3)
    assert actual.y - top == pytest.approx(expected.y, abs=3)
    assert actual.radius == pytest.approx(expected.radius, abs=3)
