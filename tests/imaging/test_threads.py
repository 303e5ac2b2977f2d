import cv2
import pytest

from tracker.imaging.threads import create_scoped_cache, limit_threads


@pytest.fixture
def opencv_thread_count():
    """A thread count other than 1, which OpenCV uses for the duration of the test."""
    original_count = cv2.getNumThreads()
    cv2.setNumThreads(3)
    yield cv2.getNumThreads()
    cv2.setNumThreads(original_count)


def test_outermost_block_restores_opencv_thread_count(opencv_thread_count):
    with limit_threads():
        with limit_threads():
            assert cv2.getNumThreads() == 1
        assert cv2.getNumThreads() == 1

    assert cv2.getNumThreads() == opencv_thread_count


def test_opencv_thread_count_is_restored_after_exception(opencv_thread_count):
    with pytest.raises(KeyError), limit_threads():
        raise KeyError

    assert cv2.getNumThreads() == opencv_thread_count


def test_scoped_cache_is_bounded():
    cache = create_scoped_cache(max_size=2)
    with limit_threads():
        for key in range(3):
            cache[key] = key

        assert set(cache) == {1, 2}


def test_scoped_cache_is_cleared_only_by_outermost_block():
    cache = create_scoped_cache(max_size=2)
    with limit_threads():
        with limit_threads():
            cache["key"] = "value"
        assert cache["key"] == "value"

    assert len(cache) == 0
