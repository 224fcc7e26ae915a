"""The sources of `capture` besides the work tree: a script, a container and a log."""
