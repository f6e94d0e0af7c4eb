# `make help` lists the targets. docs/contributing.md explains them.

SHELL := bash
.SHELLFLAGS := -euo pipefail -c
.DEFAULT_GOAL := build
.NOTPARALLEL:

# One setting for all but the race detector, so that one build cache serves them.
export CGO_ENABLED := 0
# hack/setup.sh links the programs that it chose into bin/tools.
export PATH := $(CURDIR)/bin/tools:$(PATH)
export XDG_CACHE_HOME ?= $(HOME)/.cache
# Its entries hold absolute paths. Those of another checkout hide the nolint comments in this one.
export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache

# Network namespaces need root. Only the finished programs get it; the compiler never does.
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo )env 'PATH=$(PATH)' 'XDG_CACHE_HOME=$(XDG_CACHE_HOME)' \
	'LB_LAB_BIN=$(CURDIR)/bin/lab' LB_TEST_REQUIRE=1
# lint runs vet.
GO_TEST = go test -vet=off -count=1 -timeout=20m -exec "$(AS_ROOT)" $(TESTFLAGS)

UNIT_PACKAGES ?= $(shell go list ./... | grep -v /e2e/)
# The cloud SDKs take minutes to compile again for the race detector, and the drivers start no
# goroutines. So these run without it, unless SDK_PACKAGES= is given.
SDK_PACKAGES ?= $(shell go list -test -f '{{.ImportPath}} {{.Deps}}' $(UNIT_PACKAGES) | \
	awk '/aws-sdk-go-v2.service|google.golang.org.api.compute|armnetwork/ { sub(/(_test|.test)$$/, "", $$1); print $$1 }' | sort -u)
LAB_PACKAGES ?= $(shell go list ./e2e/... | grep -v /e2e/kind)

.PHONY: build test demo setup generate generate-api check-generated lint vet unit lab lab-commands clean help

build: ## Build the commands into bin/
	go build -o bin/ ./cmd/...

test: check-generated lint unit lab ## Install what is missing, then run every check but the kind test

demo: ## Show the examples working in the lab; with STAY=1 it stays up for your own kubectl
	hack/setup.sh lab
	go build -o bin/lab/ ./cmd/lb-controller ./e2e/demo
	@$(AS_ROOT) bin/lab/demo $(if $(STAY),-stay)

setup: ## Install the programs that the tests need
	hack/setup.sh

# Files in mk/ add prerequisites of their own.
generate: generate-api ## Regenerate the deep copies, CRDs, manifests and reference pages

generate-api:
	hack/setup.sh tools
	controller-gen object paths=./api/... crd output:crd:dir=deploy/crds

check-generated: setup ## Fail if `make generate` changes a file
	@sums() { find api deploy docs -type f -exec sha256sum {} + | sort -k2; }; \
	before=$$(sums); \
	$(MAKE) --no-print-directory generate; \
	diff <(echo "$$before") <(sums) || { echo 'These files were out of date. Commit them as they are now.' >&2; exit 1; }

lint: setup ## Run golangci-lint
	golangci-lint run ./...

vet: ## Run go vet alone
	go vet ./...

unit: setup ## Run the unit tests with the race detector
	$(call run-unit,$(shell go list $(UNIT_PACKAGES)),$(SDK_PACKAGES))

define run-unit
$(if $(filter-out $2,$1),CGO_ENABLED=1 $(GO_TEST) -race $(filter-out $2,$1))
$(if $2,$(GO_TEST) $2)
endef

lab: setup lab-commands ## Run the lab scenarios; narrow with LAB_PACKAGES=./e2e/basics TESTFLAGS='-v -run Range'
	$(GO_TEST) -p 1 $(LAB_PACKAGES)

lab-commands:
	go build -o bin/lab/ ./cmd/...

clean: ## Remove what was built
	rm -rf bin dist

help: ## List the targets
	@awk -F ':.*## ' '/^[a-z-]+:.*## / { printf "%-16s %s\n", $$1, $$2 }' $(MAKEFILE_LIST)

-include mk/*.mk
