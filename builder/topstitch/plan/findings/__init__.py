"""Check that patches which apply also fit the base, and that the patched code is what runs."""
