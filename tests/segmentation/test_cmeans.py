import numpy as np

from tracker.segmentation import cmeans


def test_memberships_do_not_depend_on_batch_size(monkeypatch):
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (40, 50, 3), np.uint8)
    pixels[10:20] = (250, 220, 90)
    rows, columns = np.mgrid[:40, :50].reshape(2, -1)
    is_exudate = (rows >= 10) & (rows < 20)
    initial_memberships = 0.2 + 0.6 * is_exudate

    def compute_memberships():
        features = cmeans.compute_texture_features(pixels, rows, columns)
        standardized_features = cmeans.standardize_features(features)
        return cmeans.compute_memberships(standardized_features, initial_memberships.copy())

    single_batch_memberships = compute_memberships()
    monkeypatch.setattr(cmeans, "BATCH_PX", 300)
    multi_batch_memberships = compute_memberships()

    np.testing.assert_allclose(multi_batch_memberships, single_batch_memberships, atol=1e-6)
    accuracy = ((single_batch_memberships > 0.5) == is_exudate).mean()
    assert accuracy > 0.9
