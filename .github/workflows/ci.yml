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

  full:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      image: node:20-bookworm
      options: --init --device /dev/kvm
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: npm run test:full

  prebuild:
    strategy:
      matrix:
        include:
          - { arch: x64, runner: ubuntu-24.04 }
          - { arch: arm64, runner: ubuntu-24.04-arm }
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
      - run: npm run prebuilds
      - name: Load the prebuild
        run: node -e 'require("./prebuilds/linux-${{ matrix.arch }}/rdma.glibc.node")'
      - uses: actions/upload-artifact@v4
        with:
          name: linux-${{ matrix.arch }}
          path: prebuilds/linux-${{ matrix.arch }}
          if-no-files-found: error

  package:
    needs: [test, full, prebuild]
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
      # Packing compiles the x64 prebuild afresh.
      - uses: actions/download-artifact@v4
        with:
          name: linux-arm64
          path: prebuilds/linux-arm64
      - run: npm run check:release
      - uses: actions/upload-artifact@v4
        with:
          name: tarball
          path: node-rdma-*.tgz
          if-no-files-found: error
