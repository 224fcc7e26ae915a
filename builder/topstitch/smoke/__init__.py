"""Tests that run in containers of a built image."""
