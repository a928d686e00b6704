name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    name: make ${{ matrix.target }}
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix:
        target: [lint, test, test-slow, test-photos, test-oldest, smoke]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: constraints*.txt
      - run: make ${{ matrix.target }}
      - if: matrix.target == 'smoke'
        uses: actions/upload-artifact@v4
        with:
          name: report-on-synthetic-cities
          path: reports/
          if-no-files-found: error

  image:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: docker build --file docker/Dockerfile --tag pu-elvis .
      - run: docker run --rm pu-elvis
      - run: docker build --file docker/serving.Dockerfile --tag pu-elvis-serving .
      - run: docker run --rm pu-elvis-serving --help
