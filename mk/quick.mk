.PHONY: quick simulate bench-cores

HISTORIES ?= 2000

quick: ## Run every test that needs no root and no outside program, with the race detector; check the cores' coverage
	hack/quick.sh $(TESTFLAGS)

simulate: ## Hold HISTORIES=2000 made-up histories to the invariants, from SEED=1 on
	go test -vet=off -count=1 -timeout=0 ./internal/script -run 'Simulation|Repeat' -seed=$(SEED) -histories=$(HISTORIES)

bench-cores: ## Measure the cores alone with 1,000 nodes and 50,000 Services; BENCHFLAGS='-nodes 100 -services 5000' changes that
	go test -vet=off -timeout=0 ./internal/script -run '^$$' -bench LargeCluster -benchtime 1x $(BENCHFLAGS)
