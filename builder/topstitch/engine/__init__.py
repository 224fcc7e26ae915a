"""The only user of Docker."""
