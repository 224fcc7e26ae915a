"""A Kubernetes cluster as a runner: each container is a Job."""
