name: hookproof
description: Test a webhook sender under faults, or test a SQL queue's claim query, and upload the reports
branding:
  icon: check-circle
  color: blue

inputs:
  command:
    description: Any hookproof command, such as conform, soak, claims, compare or report
    default: conform
  args:
    description: The command's arguments, without --out, --json, --junit and --html. Quotes group words; backslashes are kept, and nothing is expanded
    default: ''
  working-directory:
    description: The directory to run in
    default: .
  artifact:
    description: The name under which the reports are uploaded, different for each use in a workflow run. Empty for no upload
    default: hookproof

outputs:
  reports:
    description: The directory that holds COMMAND.md, .json, .xml and .html, for a command that writes a report
    value: ${{ steps.prepare.outputs.reports }}

runs:
  using: composite
  steps:
    - id: prepare
      name: Identify the sources and the system
      shell: bash
      run: |
        sources=$(bash "$GITHUB_ACTION_PATH/.github/action/hash-sources.sh")
        echo "sources=$sources" >>"$GITHUB_OUTPUT"
        # A binary built on one Linux may not start on another, whose C library is older or of another kind.
        system=$(cat /etc/os-release 2>/dev/null || true)
        echo "system=$(git hash-object --stdin <<<"$system")" >>"$GITHUB_OUTPUT"
        echo "reports=$RUNNER_TEMP/hookproof-reports-$RANDOM$RANDOM" >>"$GITHUB_OUTPUT"
        echo "$RUNNER_TEMP/hookproof/bin" >>"$GITHUB_PATH"

    - id: download
      name: Download hookproof
      shell: bash
      env:
        REPOSITORY: ${{ github.action_repository }}
        SOURCE_HASH: ${{ steps.prepare.outputs.sources }}
        INSTALL_ROOT: ${{ runner.temp }}/hookproof
      run: bash "$GITHUB_ACTION_PATH/.github/action/download.sh"

    - id: cache
      if: steps.download.outputs.installed == 'false'
      uses: actions/cache/restore@v6
      with:
        path: ${{ runner.temp }}/hookproof
        key: hookproof-${{ runner.os }}-${{ runner.arch }}-${{ steps.prepare.outputs.system }}-${{ steps.prepare.outputs.sources }}

    - if: steps.download.outputs.installed == 'false' && steps.cache.outputs.cache-hit != 'true'
      name: Build hookproof
      shell: bash
      run: |
        rustup toolchain install stable --profile minimal --no-self-update
        # The job's own Rust settings, such as -D warnings or a cross target, are not meant for this build.
        unset RUSTFLAGS CARGO_ENCODED_RUSTFLAGS CARGO_BUILD_TARGET
        cargo +stable install --locked --force --path "$GITHUB_ACTION_PATH" --root "$RUNNER_TEMP/hookproof"

    # Saved at once, because a job that fails saves no cache at its end.
    - if: steps.download.outputs.installed == 'false' && steps.cache.outputs.cache-hit != 'true'
      uses: actions/cache/save@v6
      with:
        path: ${{ runner.temp }}/hookproof
        key: ${{ steps.cache.outputs.cache-primary-key }}

    - name: Run hookproof
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      env:
        HOOKPROOF: ${{ runner.temp }}/hookproof/bin/hookproof
        COMMAND: ${{ inputs.command }}
        ARGS: ${{ inputs.args }}
        REPORTS: ${{ steps.prepare.outputs.reports }}
      run: bash "$GITHUB_ACTION_PATH/.github/action/run.sh"

    - if: always() && inputs.artifact != '' && steps.prepare.outcome == 'success'
      uses: actions/upload-artifact@v7
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.prepare.outputs.reports }}
        if-no-files-found: ignore
