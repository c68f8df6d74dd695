name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last is the default. The others are the oldest and newest that .ci/run looks for.
          python-version: |
            3.10
            3.13
            3.11
      - name: Install OpenCV's system libraries
        run: sudo apt-get update && sudo apt-get install --yes libgl1 libglib2.0-0
      # Real weights and images are not ours to publish. The secret is the address of a tar.gz of `testdata`.
      - name: Fetch the test data
        env:
          TESTDATA_URL: ${{ secrets.TESTDATA_URL }}
        run: mkdir ../shared && curl --fail --silent --show-error --location "$TESTDATA_URL" | tar -xz -C ../shared
      - run: .ci/run
