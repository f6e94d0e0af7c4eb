name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  make:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        target: [test, test-kind, image]
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      # hack/setup.sh takes the Kubernetes programs from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
        if: matrix.target != 'image'
        with:
          init-shell: none
      - run: make ${{ matrix.target }}

  kind-cni:
    name: kind with ${{ matrix.cni }}
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        cni: [calico, cilium]
    env:
      LB_KIND_CNI: ${{ matrix.cni }}
      LB_KIND_ENGINE: docker
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: go.mod
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      # The scenarios of the default mode.
      - run: make test-kind KINDFLAGS="-test.run 'TestKind/^(install|readme|layer2|bgp|ports-per-pod|node-addresses)\b'"
