"""Provenance, test results and pedigree, stored beside an image."""
