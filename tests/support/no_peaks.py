"""Leaves out the measuring of a device's peaks, which takes longer than a quick run itself."""

from unittest import mock

from nbprofile.dispatch import plans


def without_peaks():
    """A context manager, or a decorator for a test."""
    return mock.patch.object(plans, "probes", dict)
