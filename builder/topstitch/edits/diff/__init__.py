"""Unified diffs: parsing, placing and applying them."""
