"""Find what broke a test between two bases, and write the workaround."""
