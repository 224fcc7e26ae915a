"""Whether patches that apply also fit the base, and are what runs."""
