"""A runner that mounts the image, and fetches each file when it is first read."""
