"""What Helm, Kustomize and Compose would deploy, asked without any network request."""
