"""Pushing, the tag policy, and attestations."""
