"""What building and testing return."""
