"""The only user of Docker's API."""
