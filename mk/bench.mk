.PHONY: bench storm

bench: ## Measure in the lab; METALLB=folder adds MetalLB, and BENCHFLAGS='-only scale -runs 5' narrows or widens
	hack/setup.sh lab
	$(GO_BUILD) -o bin/lab/ ./cmd/lb-controller ./e2e/bench
	@$(AS_ROOT) bin/lab/bench $(if $(METALLB),-metallb $(abspath $(METALLB))) $(BENCHFLAGS)

SEED ?= 1
DURATION ?= 30m

storm: setup lab-commands ## Run the long fault test, with SEED=1 for DURATION=30m; RELEASE=binary begins with an upgrade from it
	$(GO_TEST) -timeout=0 -v ./e2e/storm -run 'TestStorm' -seed=$(SEED) -duration=$(DURATION) -race-detector=false $(if $(RELEASE),-release=$(abspath $(RELEASE)))
