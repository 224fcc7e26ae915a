"""Files of one vLLM release put into the release before it, and judges of the result."""
