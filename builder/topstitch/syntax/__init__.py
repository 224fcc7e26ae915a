"""The readers of source text: Python, shell scripts, and the other languages of `rewrite`."""
