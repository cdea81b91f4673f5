#!/usr/bin/env bash
# Prints a hash of the files that the binary is built from. A release holds it as source-hash.txt.
set -euo pipefail
cd "$(dirname "$0")/../.."

find Cargo.toml Cargo.lock src checks os reference benches -type f | LC_ALL=C sort | xargs cat | git hash-object --stdin
