name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.15
            3.14
      - name: Free disk space for two CUDA builds of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: bash .ci/run
