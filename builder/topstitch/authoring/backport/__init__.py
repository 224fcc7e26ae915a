"""Turn an upstream fix into patches that work on an older base, for `add`."""
