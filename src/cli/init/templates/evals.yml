name: evals

on:
  pull_request:
  # A cache that the default branch saves is there for every pull request.
  push:
    branches: [main, master]

permissions:
  contents: read

jobs:
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    env:
      CARGO_TARGET_DIR: ${{ github.workspace }}/target
    steps:
      - uses: actions/checkout@v5
        with:
          # The baseline is the snapshot at the merge base, which needs the history.
          fetch-depth: 0
      - run: rustup update stable
      - name: Cache the build
        uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cargo/git
            target/debug
          key: evals-build-${{ runner.os }}-${{ hashFiles('**/Cargo.lock') }}
          restore-keys: evals-build-${{ runner.os }}-
      - name: Cache the models and their answers
        uses: actions/cache@v4
        with:
          path: |
            ~/.cache/huggingface/hub
            target/evaltest/cache
          key: evals-models-${{ github.sha }}
          restore-keys: evals-models-
      - run: cargo test --test evals
        working-directory: .
        env:
          EVALTEST_BASE: ${{ github.event.pull_request.base.sha }}
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: evals-report
          path: target/evaltest/**/report.html
