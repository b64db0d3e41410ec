# Add this to .gitlab-ci.yml in the trainer's repository. Seatrial's docs/ci.md has the set-up.
.seatrial:
  tags: [login-node]
  timeout: 24h
  variables:
    GIT_DEPTH: "0" # a baseline and a bisect need the history
    GIT_SUBMODULE_STRATEGY: recursive
  before_script:
    - cd "${SEATRIAL_DIR:?Set the variable SEATRIAL_DIR to the working folder.}"
    - export SEATRIAL_REPORT_URL="$CI_JOB_URL"

# Different refs are validated at the same time. Cancelling one cancels its own jobs on the cluster.
seatrial:
  extends: .seatrial
  interruptible: true
  rules:
    - if: $CI_COMMIT_TAG
    - if: $CI_PIPELINE_SOURCE == "web"
    # Never a fork's merge request: the trainer's code runs under the runner's account on your cluster.
    - if: $CI_PIPELINE_SOURCE == "merge_request_event" && $CI_MERGE_REQUEST_SOURCE_PROJECT_ID == $CI_PROJECT_ID
  script:
    - >-
      .venv/bin/seatrial validate "$CI_COMMIT_SHA" --gate --out "$CI_PROJECT_DIR/seatrial-report"
      --config "release_dir=$CI_PROJECT_DIR"
  artifacts:
    when: always
    paths: [seatrial-report/]
    reports:
      junit: seatrial-report/junit.xml

# Add a pipeline schedule for the branch.
seatrial-nightly:
  extends: .seatrial
  rules:
    - if: $CI_PIPELINE_SOURCE == "schedule"
  script:
    - .venv/bin/seatrial nightly "origin/$CI_COMMIT_BRANCH" --config "release_dir=$CI_PROJECT_DIR"
