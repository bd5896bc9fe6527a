# A preset: GitHub's API for gh, whose token stays outside. Without GH_TOKEN, agentctl asks gh for it.
version: 1
extends: [base]
network:
  allow: [api.github.com]
credentials:
  - {env: GH_TOKEN, host: api.github.com, header: "Authorization: token {}"}
env:
  set:
    GH_NO_UPDATE_NOTIFIER: "1"
