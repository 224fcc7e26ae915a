"""Merges of Python files that go beyond Git's: comments, imports and moved functions."""
