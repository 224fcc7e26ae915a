"""Format the commands' results as text for people and as JSON for programs."""
