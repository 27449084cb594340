"""The version of nbprofile."""

VERSION = "0.1.0"
