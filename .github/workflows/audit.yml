name: Dependency audit

on:
  pull_request:
    paths: [Cargo.lock]
  schedule:
    - cron: '0 6 * * 1'

permissions:
  contents: read

jobs:
  audit:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - run: cargo install --locked cargo-audit
      - run: cargo audit
