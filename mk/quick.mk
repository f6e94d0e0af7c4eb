.PHONY: quick simulate

HISTORIES ?= 2000

quick: ## Run every test that needs no root and no outside program, with the race detector; check the cores' coverage
	hack/quick.sh $(TESTFLAGS)

simulate: ## Hold HISTORIES=2000 made-up histories to the invariants, from SEED=1 on
	go test -vet=off -count=1 -timeout=0 ./internal/script -run 'Simulation|Repeat' -seed=$(SEED) -histories=$(HISTORIES)
