"""Runners, which run an image's containers: in Docker, in Kubernetes, or streamed with runc."""
