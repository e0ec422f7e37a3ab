"""Merge tags and descriptions into XMP sidecars. Pictures are never changed, and neither is what a person wrote."""

from .sidecars import Change, write_sidecars

__all__ = ["Change", "write_sidecars"]
