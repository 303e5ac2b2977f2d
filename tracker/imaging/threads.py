"""Limit native thread pools during image processing, and scope caches to the same block."""

import threading
from collections.abc import Hashable, Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any

import cv2
from cachetools import LRUCache
from threadpoolctl import ThreadpoolController

SCOPED_CACHE_LOCK = threading.Lock()  # Guards every cache from `create_scoped_cache`.
_scoped_caches: list[LRUCache[Hashable, Any]] = []

_state_lock = threading.Lock()  # Guards the two variables below.
_active_block_count = 0
_restore_stack = ExitStack()


@contextmanager
def limit_threads() -> Iterator[None]:
    """Limit BLAS and OpenCV to one thread inside the block.

    The images are small, so additional threads spend more time spinning than working. The limits
    are process-wide. Blocks may be nested or concurrent: the last one to exit restores the previous
    limits and clears the caches from `create_scoped_cache`.
    """
    global _active_block_count
    with _state_lock:
        if _active_block_count == 0:
            blas_limit = _get_threadpool_controller().limit(limits=1, user_api="blas")
            _restore_stack.enter_context(blas_limit)
            _restore_stack.callback(cv2.setNumThreads, cv2.getNumThreads())
            cv2.setNumThreads(1)
        _active_block_count += 1
    try:
        yield
    finally:
        with _state_lock:
            _active_block_count -= 1
            if _active_block_count == 0:
                _restore_stack.close()
                _clear_scoped_caches()


def create_scoped_cache(max_size: int) -> LRUCache[Hashable, Any]:
    """Create an LRU cache that is cleared when the outermost `limit_threads` block exits.

    Pass it to `cachetools.cached` with `lock=SCOPED_CACHE_LOCK`.
    """
    scoped_cache: LRUCache[Hashable, Any] = LRUCache(max_size)
    _scoped_caches.append(scoped_cache)
    return scoped_cache


def _clear_scoped_caches() -> None:
    with SCOPED_CACHE_LOCK:
        for scoped_cache in _scoped_caches:
            scoped_cache.clear()


@cache
def _get_threadpool_controller() -> ThreadpoolController:
    return ThreadpoolController()
