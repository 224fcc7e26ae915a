.PHONY: snapshot

# Records the version in pyproject.toml, or RELEASE=x.y.z. With CI set, a missing tool is a failure.
snapshot: tools
	CI=1 RELEASE=$(RELEASE) $(BIN)/pytest -q tests/released/write_snapshot.py
