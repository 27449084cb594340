"""Moved to worker/shared/intervals.py."""

from ...worker.shared.intervals import half_width

__all__ = ["half_width"]
