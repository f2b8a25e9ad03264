name: infermeter
description: Measure a change against its merge base in one job, and fail only if it is surely slower.
inputs:
  pytest:
    description: Arguments for pytest, such as the folder of a suite that uses the benchmark fixture.
  run:
    description: In place of pytest, the arguments of an infermeter command, such as "run bench.py:encoder".
  base:
    description: The revision whose merge base is the baseline. By default, what the change goes onto.
  fail-if-slower:
    description: Fail if a benchmark is surely slower by more than this.
    default: 5%
  undecided:
    description: What to do about a gate that neither passes nor trips, warn or fail.
    default: warn
  artifact:
    description: The name of the artifact that holds the page and the record.
    default: infermeter
  cache-models:
    description: >-
      Set to true to keep downloaded models and their exports between runs. Any pull request, from a fork too, can
      read that cache, so leave it off if the job uses private or gated weights.
    default: "false"
outputs:
  state:
    description: passed, undecided or failed.
    value: ${{ steps.gate.outputs.state }}
runs:
  using: composite
  steps:
    - name: Install infermeter
      shell: bash
      run: python -m pip install --quiet "${GITHUB_ACTION_PATH}[report]"
    - name: Keep models and exports between runs
      if: ${{ inputs.cache-models == 'true' }}
      uses: actions/cache@v4
      with:
        path: |
          ~/.cache/huggingface/hub
          ~/.cache/infermeter
        key: infermeter-${{ runner.os }}-${{ inputs.artifact }}-${{ hashFiles('**/pyproject.toml', '**/requirements*.txt') }}
        restore-keys: infermeter-${{ runner.os }}-${{ inputs.artifact }}-
    - name: Measure both revisions
      id: gate
      shell: bash
      env:
        INPUT_PYTEST: ${{ inputs.pytest }}
        INPUT_RUN: ${{ inputs.run }}
        INPUT_BASE: ${{ inputs.base }}
        INPUT_FAIL_IF_SLOWER: ${{ inputs.fail-if-slower }}
        INPUT_UNDECIDED: ${{ inputs.undecided }}
      run: python "$GITHUB_ACTION_PATH/action/gate.py"
    - name: Upload the page and the record
      if: ${{ !cancelled() && steps.gate.outputs.folder }}
      uses: actions/upload-artifact@v4
      with:
        name: ${{ inputs.artifact }}
        path: ${{ steps.gate.outputs.folder }}
        if-no-files-found: ignore
