"""What happened upstream: issues, pull requests, commits and releases."""
