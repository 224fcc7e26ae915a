"""Checks and load for any server that speaks the OpenAI API."""
