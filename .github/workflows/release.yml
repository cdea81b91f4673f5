name: Release

# A manual run builds and tests every package, and publishes nothing.
on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  build:
    strategy:
      matrix:
        # The targets of dist-workspace.toml, each on a runner that can test it.
        include:
          - { os: ubuntu-24.04, target: x86_64-unknown-linux-musl }
          - { os: ubuntu-24.04-arm, target: aarch64-unknown-linux-musl }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      TARGET: ${{ matrix.target }}
      RUSTUP_TOOLCHAIN: stable
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          package-manager-cache: false
      - if: runner.os == 'Linux'
        run: sudo apt-get update -q && sudo apt-get install -qy musl-tools
      - name: Install Rust, dist and maturin
        run: |
          rustup toolchain install stable --profile minimal --target "$TARGET" --no-self-update
          cargo install --locked "cargo-dist@$(sed -n 's/^cargo-dist-version = "\(.*\)".*/\1/p' dist-workspace.toml)"
          pipx install "$(grep -o '^maturin==[0-9.]*' .ci/requirements.txt)"
          cargo fetch --locked

      - run: dist build --artifacts local --target "$TARGET"
      - name: Test the archive
        run: |
          tar -xzf "target/distrib/hookproof-$TARGET.tar.gz"
          binary=hookproof-$TARGET/hookproof
          if [[ $GITHUB_REF_TYPE == tag ]]; then diff <(echo "hookproof ${GITHUB_REF_NAME#v}") <("$binary" --version); fi
          "$binary" conform --target reference
          "$binary" claims
          if [[ $TARGET == x86_64-*-linux-* ]]; then "$binary" conform --target reference --warp; fi

      - run: packaging/build packages dist "$TARGET"
      - run: packaging/try-packages packages

      - run: mkdir assets && cp target/distrib/*.tar.gz{,.sha256} packages/*.whl assets
      - uses: actions/upload-artifact@v7
        with:
          name: ${{ matrix.target }}
          path: assets

  github:
    if: github.event_name == 'push'
    needs: build
    runs-on: ubuntu-latest
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/download-artifact@v8
        with:
          path: assets
          merge-multiple: true
      - run: bash .github/action/hash-sources.sh >assets/source-hash.txt
      - run: sha256sum -- *.tar.gz *.whl >SHA256SUMS
        working-directory: assets
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --notes "See CHANGELOG.md." -- assets/*
        env:
          GH_TOKEN: ${{ github.token }}

  # Both registries authenticate this workflow by trusted publishing, so the repository holds no token.
  pypi:
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: github
    runs-on: ubuntu-latest
    permissions:
      id-token: write
    steps:
      - uses: actions/download-artifact@v8
        with:
          path: assets
          merge-multiple: true
      - run: mkdir dist && mv assets/*.whl dist
      - uses: pypa/gh-action-pypi-publish@release/v1

  npm:
    if: vars.PUBLISH_TO_NPM == 'true'
    needs: github
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-node@v7
        with:
          node-version: 26
          package-manager-cache: false
      - run: rustup update stable
      - uses: actions/download-artifact@v8
        with:
          path: assets
          merge-multiple: true
      - name: Pack the binaries of all targets
        working-directory: assets
        run: |
          binaries=()
          for archive in *.tar.gz; do
            tar -xzf "$archive"
            directory=${archive%.tar.gz}
            binaries+=("${directory#hookproof-}" "$directory"/hookproof*)
          done
          node ../packaging/npm/pack.ts ../packages "${binaries[@]}"
      # The launcher goes last, so that its dependencies exist when it does.
      - run: for package in ./packages/hookproof-[a-z]*.tgz ./packages/hookproof-[0-9]*.tgz; do npm publish "$package"; done
