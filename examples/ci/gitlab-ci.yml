# Add this to .gitlab-ci.yml in the trainer's repository. Seatrial's docs/ci.md has the set-up.
seatrial:
  tags: [login-node]
  # Not merge requests: the trainer's code runs under the runner's account on your cluster.
  rules:
    - if: $CI_COMMIT_TAG
    - if: $CI_PIPELINE_SOURCE == "web"
  # A working folder takes one validation at a time.
  resource_group: seatrial
  timeout: 24h
  variables:
    GIT_SUBMODULE_STRATEGY: recursive
  script:
    - |
      cd "${SEATRIAL_DIR:?Set the variable SEATRIAL_DIR to the working folder.}"
      export SEATRIAL_REPORT_URL="$CI_JOB_URL"
      code=0
      .venv/bin/seatrial run gate --config "release_dir=$CI_PROJECT_DIR" || code=$?
      # With any other code there is no verdict, and a report in the folder is not this commit's.
      if ((code <= 1)); then
        mkdir "$CI_PROJECT_DIR/seatrial-report"
        cp results/report.* results/junit.xml "$CI_PROJECT_DIR/seatrial-report"
      fi
      exit "$code"
  after_script:
    # Jobs on the cluster outlive the command that submitted them.
    - |
      if [[ "$CI_JOB_STATUS" == canceled ]]; then
        cd "$SEATRIAL_DIR"
        .venv/bin/seatrial cancel
      fi
  artifacts:
    when: always
    paths: [seatrial-report/]
    reports:
      junit: seatrial-report/junit.xml
