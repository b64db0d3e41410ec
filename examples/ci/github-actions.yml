# Copy this to .github/workflows/seatrial.yml in the trainer's repository. Seatrial's docs/ci.md has the set-up.
name: Seatrial

on:
  push:
    tags: ["v*"]
  pull_request:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

# A new push to a pull request cancels its last validation. Different refs are validated at the same time.
concurrency:
  group: seatrial-${{ github.event_name }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  SEATRIAL_REPORT_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}

defaults:
  run:
    shell: bash

jobs:
  validate:
    # Never a fork's pull request: the trainer's code runs under the runner's account on your cluster.
    if: >-
      github.event_name != 'schedule' &&
      (github.event_name != 'pull_request' || github.event.pull_request.head.repo.full_name == github.repository)
    runs-on: [self-hosted, linux]
    timeout-minutes: 1440
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          submodules: recursive
          persist-credentials: false

      # With `exec`, cancelling the CI job reaches Seatrial, which then cancels its own jobs on the cluster.
      - name: Validate
        working-directory: ${{ vars.SEATRIAL_DIR }}
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          SEATRIAL_WEBHOOK_URL: ${{ secrets.SEATRIAL_WEBHOOK_URL }}
        run: >-
          exec .venv/bin/seatrial validate "$GITHUB_SHA" --gate --out "$RUNNER_TEMP/seatrial-report"
          --config "release_dir=$GITHUB_WORKSPACE"

      - name: Show the report
        if: ${{ !cancelled() }}
        run: |
          report="$RUNNER_TEMP/seatrial-report/report.md"
          if [[ -f "$report" ]]; then cat "$report" >>"$GITHUB_STEP_SUMMARY"; fi

      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: seatrial-report
          path: ${{ runner.temp }}/seatrial-report
          if-no-files-found: ignore

  nightly:
    if: github.event_name == 'schedule'
    runs-on: [self-hosted, linux]
    timeout-minutes: 1380
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0 # a bisect needs the history
          submodules: recursive
          persist-credentials: false

      - name: Validate the newest commit
        working-directory: ${{ vars.SEATRIAL_DIR }}
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          SEATRIAL_WEBHOOK_URL: ${{ secrets.SEATRIAL_WEBHOOK_URL }}
        run: exec .venv/bin/seatrial nightly "$GITHUB_REF_NAME" --config "release_dir=$GITHUB_WORKSPACE"
