name: agentd
description: Run a script under an agentd policy, and add what it did to the job's summary.
inputs:
  run:
    description: The script, for bash.
    required: true
  policy:
    description: A policy file. Whoever can change it sets the script's rights.
  profile:
    description: A profile, such as strict or review.
  allow-hosts:
    description: Hosts that the script may reach, separated by spaces or lines.
  fail-on-denial:
    description: Fail the step if the script was refused anything, true or false.
    default: "false"
  working-directory:
    description: The workspace.
    default: .
outputs:
  sandbox:
    description: The sandbox's name, for agentctl events and report.
    value: ${{ steps.confine.outputs.sandbox }}
runs:
  using: composite
  steps:
    # The inputs go through the environment, so that none is ever read as part of a script.
    - id: confine
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      run: '"$GITHUB_ACTION_PATH/packaging/ci/action.sh"'
      env:
        INPUT_RUN: ${{ inputs.run }}
        INPUT_POLICY: ${{ inputs.policy }}
        INPUT_PROFILE: ${{ inputs.profile }}
        INPUT_ALLOW_HOSTS: ${{ inputs.allow-hosts }}
        INPUT_FAIL_ON_DENIAL: ${{ inputs.fail-on-denial }}
