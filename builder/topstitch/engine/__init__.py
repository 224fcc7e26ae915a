"""The client for a Docker or Podman daemon: its images, builds, containers and ports."""
