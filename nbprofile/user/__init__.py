"""Errors, questions, warnings and cancelling: how any part of nbprofile reaches the user."""
