"""The runner that uses a Docker or Podman daemon."""
