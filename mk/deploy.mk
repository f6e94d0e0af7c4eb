.PHONY: image generate-manifests generate-reference check-install

# The chart looks for images with its own appVersion.
VERSION ?= $(shell sed -n 's/^appVersion: //p' deploy/chart/Chart.yaml)
ARCHITECTURES ?= amd64,arm64
PROGRAMS ?= $(notdir $(wildcard cmd/*))
REGISTRY ?=

image: ## Build the images into dist/, or push them with REGISTRY=registry.example.com/infra
	go run ./hack/image -version '$(VERSION)' -architectures '$(ARCHITECTURES)' \
		$(if $(REGISTRY),-registry '$(REGISTRY)' -push) $(addprefix ./cmd/,$(PROGRAMS))

generate: generate-reference

generate-manifests: generate-api
	hack/manifests.sh

generate-reference: generate-manifests
	go run ./hack/reference

test: check-install

check-install: ## Check that `go install` works from a git URL, outside the checkout
	hack/check-install.sh
