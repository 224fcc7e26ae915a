"""A recipe from what a team has: an image, or a Compose service."""
