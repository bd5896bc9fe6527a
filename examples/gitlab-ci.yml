# For a runner with the shell executor, on a host where the agentd service runs.
test:
  script:
    - agentctl run --name "job-$CI_JOB_ID" --policy /etc/agentd/ci.yaml --fail-on-denial -- make check
  after_script:
    # The job could have left a symlink under this name.
    - rm -f agentd-report.md
    - agentctl report "job-$CI_JOB_ID" --format markdown >agentd-report.md
  artifacts:
    when: always
    paths: [agentd-report.md]
