# For an agent that should only look: default, with the workspace read-only.
version: 1
extends: [default]
files:
  protect:
    - {path: ., reason: &review The review profile makes the workspace read-only.}
    - {path: $GIT_STORE, reason: *review}
env:
  set:
    GIT_OPTIONAL_LOCKS: "0"
