#!/usr/bin/env bash
# Installs the released binary in $INSTALL_ROOT/bin for action.yml, and sets the step's output `installed`.
# That is false only if no release holds a binary of these sources for this runner. Any other problem is an error.
set -euo pipefail

exit_with_error() {
  echo "error: $1" >&2
  exit 3
}

exit_without_release() {
  echo "hookproof will be built from source: $1"
  echo installed=false >>"$GITHUB_OUTPUT"
  exit 0
}

# Saves the release's file $1 in the current directory. Returns 1 if the server responds 404.
download_file() {
  local status_code
  status_code=$(curl --silent --show-error --location --retry 3 --connect-timeout 30 --max-time 300 \
    --output "$1" --write-out '%{http_code}' "$release_url/$1") || exit_with_error "cannot download $release_url/$1"
  case $status_code in
    200) ;;
    404) return 1 ;;
    *) exit_with_error "$release_url/$1 responded with status $status_code" ;;
  esac
}

compute_sha256() {
  if command -v sha256sum >/dev/null; then sha256sum <"$1"; else shasum --algorithm 256 <"$1"; fi | cut -d' ' -f1
}

[[ $REPOSITORY ]] || exit_without_release "the Action is used from a local path"
case $RUNNER_OS-$RUNNER_ARCH in
  Linux-X64) target=x86_64-unknown-linux-musl ;;
  Linux-ARM64) target=aarch64-unknown-linux-musl ;;
  macOS-ARM64) target=aarch64-apple-darwin ;;
  Windows-X64) target=x86_64-pc-windows-msvc ;;
  *) exit_without_release "no release has a binary for $RUNNER_OS on $RUNNER_ARCH" ;;
esac

version=$(sed -n 's/^version = "\(.*\)".*/\1/p' "$GITHUB_ACTION_PATH/Cargo.toml")
release_url=$GITHUB_SERVER_URL/$REPOSITORY/releases/download/v$version
archive=hookproof-$target.tar.gz
work=$(mktemp -d)
trap 'cd / && rm -rf "$work"' EXIT
cd "$work"

# The Action may be pinned to a commit, and the commits after a release still carry its version.
download_file source-hash.txt || exit_without_release "there is no release v$version"
[[ $(<source-hash.txt) == "$SOURCE_HASH" ]] || exit_without_release "release v$version was built from other sources"

download_file "$archive" || exit_without_release "release v$version has no $archive"
download_file "$archive.sha256" || exit_with_error "release v$version has no checksum for $archive"
expected_checksum=$(awk 'NR == 1 { print $1 }' "$archive.sha256")
actual_checksum=$(compute_sha256 "$archive")
[[ $actual_checksum == "$expected_checksum" ]] ||
  exit_with_error "the SHA-256 of $release_url/$archive is $actual_checksum, which differs from $archive.sha256"

binary=hookproof
if [[ $RUNNER_OS == Windows ]]; then binary=hookproof.exe; fi
tar -xzf "$archive"
mkdir -p "$INSTALL_ROOT/bin"
mv -f "hookproof-$target/$binary" "$INSTALL_ROOT/bin"
echo "installed $archive of release v$version"
echo installed=true >>"$GITHUB_OUTPUT"
