name: agentd
description: Confine a job's agents, or one script, and add what they did to the job's summary.
inputs:
  run:
    description: A script to confine, for bash. Without it, the action sets the job up for its later steps.
  policy:
    description: A policy file. Whoever can change it sets the sandbox's rights.
  profile:
    description: Profiles, such as strict or packages, separated by spaces or lines.
  allow-hosts:
    description: Hosts that may be reached, separated by spaces or lines.
  fail-on-denial:
    description: Fail the script or the agent if it was refused anything, true or false.
    default: "false"
  audit-only:
    description: Refuse only what the baseline does, and report what else would be refused, true or false.
    default: "false"
  draft:
    description: Keep the changes to the workspace aside, for a later step's agentctl apply, true or false.
    default: "false"
  working-directory:
    description: The workspace.
    default: .
  package:
    description: A .deb of agentd, to use instead of building it, on a runner that lacks it.
  config:
    description: A config file for the daemon that the action starts.
outputs:
  sandbox:
    description: With run, the sandbox's name, for agentctl. The script's own outputs are the step's too.
  claude:
    description: Without run, the path of Claude Code's shim.
  codex:
    description: Without run, the path of Codex's shim.
  gemini:
    description: Without run, the path of Gemini CLI's shim.
runs:
  using: node24
  main: packaging/ci/main.cjs
  post: packaging/ci/post.cjs
