"""What an image's Python imports, worked out from its files without running anything."""
