"""From an upstream fix to patches that work on an older base, for `add`."""
