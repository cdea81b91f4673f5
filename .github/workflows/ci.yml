name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-latest
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - uses: actions/setup-node@v7
        with:
          node-version: 26
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
      # The runner's MySQL conflicts with MariaDB's packages, and its data and AppArmor profile would outlast its removal.
      - name: Remove the preinstalled MySQL
        run: |
          profile=/etc/apparmor.d/usr.sbin.mysqld
          if [[ -s $profile ]]; then sudo apparmor_parser --remove "$profile" || echo "$profile was not loaded"; fi
          sudo DEBIAN_FRONTEND=noninteractive apt-get purge -qy '?installed?name(^mysql-server)' '?installed?name(^mysql-client)'
          sudo rm -rf /var/lib/mysql
      - run: .ci/run --full

  # The only run against a real SQL Server, and of the servers that hookproof starts in containers.
  containers:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - run: rustup update stable
      - run: 'cargo test --locked --workspace --tests -- --ignored --test-threads 1 containers::'

  # It also builds and runs hookproof on each system that a release has a binary for.
  action:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v7
      - uses: ./
        with:
          args: --target reference
          artifact: conform-${{ matrix.os }}
      - uses: ./
        with:
          command: claims
          artifact: claims-${{ matrix.os }}
