"""References, manifests, configs and images as values."""
