name: CI

on:
  push:
    branches: [main]
    tags: ['v*']
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  RDMA_WERROR: '1'

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    # The lab builds its guest from Debian's packages. --init reaps the processes that tests orphan.
    container:
      image: node:20-bookworm
      options: --init --device /dev/kvm
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run

  # The stages that boot no guest, whole, on each major of Node.
  host:
    strategy:
      fail-fast: false
      matrix:
        node: [20, 22, 24, 26]
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: node:${{ matrix.node }}-bookworm
      options: --init
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
      - run: npm run test:full -- unit simulator profiles model sanitizers package

  guests:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    container:
      image: node:20-bookworm
      options: --init --device /dev/kvm
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v2
      - run: npm run test:full -- kernel lab kernel-6.1 latest arm64 fabric hosts

  package:
    needs: [test, host, guests]
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    container:
      image: node:20-bookworm
      options: --init --device /dev/kvm
    steps:
      - uses: actions/checkout@v4
      - name: Let git clone a checkout that the runner's user owns
        run: |
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          git config --global --add safe.directory "$GITHUB_WORKSPACE/.git"
      - uses: mamba-org/setup-micromamba@v2
      # Packing compiles the prebuilds for x64 and arm64.
      - run: npm run check:release
      - uses: actions/upload-artifact@v4
        with:
          name: tarball
          path: node-rdma-*.tgz
          if-no-files-found: error
