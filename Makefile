# `make help` lists the targets. docs/contributing.md explains them.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build
.NOTPARALLEL:

# One setting for all but the race detector, so that one build cache serves them.
export CGO_ENABLED := 0
# Without it GoBGP's gRPC links a debug page's templates, for whose sake the linker keeps every unused method: a fifth of lb-controller.
export GOFLAGS += -tags=grpcnotrace
# hack/setup.sh links the programs that it chose into bin/tools.
export PATH := $(CURDIR)/bin/tools:$(PATH)
export XDG_CACHE_HOME ?= $(HOME)/.cache
# Its entries hold absolute paths. Those of another checkout hide the nolint comments in this one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
# The race detector would otherwise wait a second as each program ends.
export GORACE := atexit_sleep_ms=0

# Network namespaces need root. Only the finished programs get it; the compiler never does.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo )env 'PATH=$(PATH)' 'XDG_CACHE_HOME=$(XDG_CACHE_HOME)' 'GORACE=$(GORACE)' \
	'LB_LAB_BIN=$(CURDIR)/bin/lab' LB_LAB_RACE_BUILT=1 LB_TEST_REQUIRE=1
# Without symbols, as in the images. Stack traces need none.
GO_BUILD = go build -ldflags='-s -w'
# lint runs vet.
GO_TEST = go test -vet=off -count=1 -timeout=20m -exec "$(AS_ROOT)" $(TESTFLAGS)

# `make quick` has run the others in full. These need root or a program, or try fewer cases there.
UNIT_PACKAGES ?= $(shell go list -f '{{.ImportPath}} {{.TestImports}} {{.XTestImports}}' ./... | awk '/testenv|rapid/ && !/^[^ ]*\/e2e\// { print $$1 }')
# These repeat, one at a time, driver calls that the race detector sees in other tests.
SWEEPS := TestEveryCallMayFail|TestNeverMoreOpenThanAsked
# Go does not link a test again that `make quick` has kept there.
QUICK_BINARIES := -ldflags='-s -w' -o bin/quick/race-1/
LAB_PACKAGES ?= $(shell go list ./e2e/... | grep -v /e2e/kind)

.PHONY: build test demo setup generate generate-api check-generated lint vet unit lab lab-commands clean help

build: ## Build the commands into bin/
	$(GO_BUILD) -o bin/ ./cmd/...

test: check-generated lint quick simulate unit lab ## Install what is missing, then run every check but the kind test

demo: ## Show the examples working in the lab; with STAY=1 it stays up for your own kubectl
	hack/setup.sh lab
	$(GO_BUILD) -o bin/lab/ ./cmd/lb-controller ./e2e/demo
	@$(AS_ROOT) bin/lab/demo $(if $(STAY),-stay)

setup: ## Install the programs that the tests need
	hack/setup.sh

# Files in mk/ add prerequisites of their own.
generate: generate-api ## Regenerate every generated file

generate-api:
	hack/setup.sh tools
	controller-gen object paths=./api/... crd output:crd:dir=deploy/crds

check-generated: setup ## Fail if `make generate` changes a file
	@sums() { find api deploy docs internal pkg -type f -exec sha256sum {} + | sort -k2; }; \
	before=$$(sums); \
	$(MAKE) --no-print-directory generate; \
	diff <(echo "$$before") <(sums) || { echo 'These files were out of date. Commit them as they are now.' >&2; exit 1; }

lint: setup ## Run golangci-lint, which includes go vet
	golangci-lint run ./...

vet: ## Run go vet alone
	go vet ./...

unit: setup ## Run in full, with the race detector, the packages of which `make quick` runs only a part
	CGO_ENABLED=1 $(GO_TEST) $(QUICK_BINARIES) -race -skip '$(SWEEPS)' $(UNIT_PACKAGES)
	$(foreach clouds,$(filter %/conformance,$(UNIT_PACKAGES)),$(GO_TEST) -ldflags='-s -w' -o bin/quick/plain/ -run '$(SWEEPS)' $(clouds))

# The labs take turns by a lock, so the second package only gets linked meanwhile. Its time includes that wait.
lab: setup lab-commands ## Run the lab scenarios; narrow with LAB_PACKAGES=./e2e/basics TESTFLAGS='-v -run Range'
	$(GO_TEST) -p 2 $(LAB_PACKAGES)

lab-commands:
	$(GO_BUILD) -o bin/lab/ ./cmd/lb-controller $(if $(filter %/plugin %/...,$(LAB_PACKAGES)),./cmd/lb-cloud-controller-manager)
	@! grep -qF 'text/template.(*state).evalField' bin/lab/lb-controller || { echo 'lb-controller runs templates, so its unused methods are linked. See GOFLAGS.' >&2; exit 1; }
	$(if $(filter %/storm %/...,$(LAB_PACKAGES)),CGO_ENABLED=1 $(GO_BUILD) -race -o bin/lab/lb-controller-race ./cmd/lb-controller)

# So that .ci/run can split a list of packages.
print-%:
	@echo $($*)

clean: ## Remove what was built
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

-include mk/*.mk
