# To use this in your own project: copy it, change what pip installs, the target and what --require
# names, and drop the `tests` and `versions` jobs. On a runner with a GPU, `--require cuda` keeps
# its loss from passing unseen.
name: oracle

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2] # no more than there are subjects
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install '.[triton]'
      - name: Judge every subject
        run: >
          oracle check oracle.suite --require triton --jobs 2
          --shard ${{ matrix.shard }}/${{ strategy.job-total }}
          --out found --junit found/junit.xml --markdown "$GITHUB_STEP_SUMMARY"
      - name: Keep the report and the failing cases
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: gate-${{ matrix.shard }}
          path: found

  fuzz:
    if: github.event_name == 'schedule' || github.event_name == 'workflow_dispatch'
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
          cache: pip
      - run: pip install '.[triton]'
      - uses: actions/cache/restore@v4
        with:
          path: found/corpus
          key: corpus-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: corpus-
      - run: >
          oracle fuzz --time 30m
          --out found --json found/report.json --markdown "$GITHUB_STEP_SUMMARY"
      - name: Keep the corpus, also after a fault
        if: ${{ !cancelled() }}
        uses: actions/cache/save@v4
        with:
          path: found/corpus
          key: corpus-${{ github.run_id }}-${{ github.run_attempt }}
      - name: Keep the report and the failing cases
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: fuzz
          path: found

  tests:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
          cache: pip
      - run: .ci/run
      - if: github.event_name == 'schedule'
        run: make test-slow

  versions: # the framework's tests, at both ends of what pyproject.toml allows
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", resolution: lowest-direct }
          - { python: "3.x", resolution: highest }
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          check-latest: true
      - run: sudo apt-get update && sudo apt-get install --yes mesa-vulkan-drivers libvulkan1
      - name: Install the dependencies, and then the newest test tools that suit them
        run: |
          pip install uv
          uv pip compile pyproject.toml --extra triton --extra wgpu \
            --resolution ${{ matrix.resolution }} --output-file versions.txt
          uv pip install --system --no-build --requirement versions.txt \
            markdown-it-py numba pytest pytest-xdist
          uv pip install --system --no-deps --editable .
      - run: pytest --numprocesses auto --dist worksteal -m 'not slow' tests/oracle
        env:
          OMP_NUM_THREADS: 1
