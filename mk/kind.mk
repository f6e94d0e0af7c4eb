.PHONY: test-kind

test-kind: setup ## Install the chart on a three-node kind cluster, and check it from outside
	e2e/kind/run.sh $(KINDFLAGS)
