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
      - uses: actions/setup-node@v6
        with:
          node-version: 26
      - name: Install the programs that the tests run
        run: sudo apt-get update && sudo apt-get install -y ffmpeg pulseaudio pulseaudio-utils sox
      - name: Free disk space for two CUDA builds of torch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet
      - run: bash .ci/run
