"""Ask Helm, Kustomize and Compose what they would deploy, without any network request."""
