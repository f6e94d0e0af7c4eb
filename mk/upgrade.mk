.PHONY: test-upgrade

test-upgrade: setup lab-commands ## Upgrade a lab under traffic from the last release; needs RELEASE=its-binary
	$(if $(RELEASE),,$(error Name the last release's binary: make test-upgrade RELEASE=file))
	$(GO_TEST) -v ./e2e/direct -run Upgrade -release=$(abspath $(RELEASE))
