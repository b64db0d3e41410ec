# Copy this to .github/workflows/seatrial.yml in the trainer's repository. Seatrial's docs/ci.md has the set-up.
name: Seatrial

# Not pull requests: the trainer's code runs under the runner's account on your cluster.
on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

# A working folder takes one validation at a time.
concurrency:
  group: seatrial

jobs:
  validate:
    runs-on: [self-hosted, linux]
    timeout-minutes: 1440
    defaults:
      run:
        shell: bash
        working-directory: ${{ vars.SEATRIAL_DIR }}
    steps:
      - uses: actions/checkout@v5
        with:
          submodules: recursive
          persist-credentials: false

      - name: Validate
        env:
          HF_TOKEN: ${{ secrets.HF_TOKEN }}
          SEATRIAL_WEBHOOK_URL: ${{ secrets.SEATRIAL_WEBHOOK_URL }}
          SEATRIAL_REPORT_URL: ${{ github.server_url }}/${{ github.repository }}/actions/runs/${{ github.run_id }}
        run: |
          code=0
          .venv/bin/seatrial run gate --config "release_dir=$GITHUB_WORKSPACE" || code=$?
          # With any other code there is no verdict, and a report in the folder is not this commit's.
          if ((code <= 1)); then
            cat results/report.md >>"$GITHUB_STEP_SUMMARY"
            mkdir "$RUNNER_TEMP/seatrial-report"
            cp results/report.* results/junit.xml "$RUNNER_TEMP/seatrial-report"
          fi
          exit "$code"

      - name: Keep the report
        if: ${{ !cancelled() }}
        uses: actions/upload-artifact@v5
        with:
          name: seatrial-report
          path: ${{ runner.temp }}/seatrial-report
          if-no-files-found: ignore

      # Jobs on the cluster outlive the command that submitted them.
      - name: Free the GPUs
        if: ${{ cancelled() }}
        run: .venv/bin/seatrial cancel
