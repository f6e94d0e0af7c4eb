.PHONY: quick simulate

CORES := ./internal/controller/... ./internal/speaker/decide ./internal/speaker/forwarding ./internal/speaker/routes ./internal/election
# All of those but the controller's loop.
COVERED = $(shell go list $(CORES) | grep -v 'internal/controller$$' | paste -sd,)
MIN_COVERAGE := 85
HISTORIES ?= 2000

# Coverage has a run of its own, since the race detector makes its counters many times slower.
quick: export LB_TEST_QUICK := 1
quick: export LB_TEST_REQUIRE :=
quick: ## Run every test that needs no root and no outside program, with the race detector; check the cores' coverage
	CGO_ENABLED=1 go test -vet=off -race -short $(TESTFLAGS) $(UNIT_PACKAGES)
	@mkdir -p bin
	go test -vet=off -short $(TESTFLAGS) -coverpkg=$(COVERED) -coverprofile=bin/cores.cover $(CORES) ./internal/script >bin/cores.log || { cat bin/cores.log; exit 1; }
	@awk -v least=$(MIN_COVERAGE) 'NR > 1 { size[$$1] = $$2; runs[$$1] += $$3 } END { \
		for (block in size) { all += size[block]; if (runs[block]) covered += size[block] } \
		printf "%.1f%% of the %d statements in the cores are covered; %d%% must be. See: go tool cover -html=bin/cores.cover\n", 100 * covered / all, all, least; \
		exit 100 * covered < least * all }' bin/cores.cover

simulate: ## Hold HISTORIES=2000 made-up histories to the invariants, from SEED=1 on
	go test -vet=off -count=1 -timeout=0 ./internal/script -run 'Simulation|Repeat' -seed=$(SEED) -histories=$(HISTORIES)
