"""Switching a Compose project's replicas."""
