"""Make a recipe from an existing image or Compose service, and capture changes as patches."""
