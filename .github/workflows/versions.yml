name: versions
on:
  schedule:
  - cron: "17 4 * * 1"
  workflow_dispatch:
permissions:
  contents: read

jobs:
  current-kubernetes:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        kubernetes: ["1.35", "1.36", "1.37"]
    env:
      KUBERNETES_VERSIONS: ${{ matrix.kubernetes }}
    steps:
    - uses: actions/checkout@v4
    - run: make build
    - run: .venv/bin/pytest tests/cluster/test_versions.py
