"""A client for a server's OpenAI chat API and its metrics."""
