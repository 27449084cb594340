"""Moved to worker/shared/operations.py."""

from ...worker.shared.operations import family, is_heavy, prominence

__all__ = ["family", "is_heavy", "prominence"]
