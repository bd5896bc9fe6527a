# Gemini CLI: default, its state, its key and its hosts.
version: 1
extends: [default]
files:
  read:
    - ~/.agents
  write:
    - ~/.gemini
  protect:
    - path: ~/.gemini/{settings.json,.env,GEMINI.md,trustedFolders.json,trusted_hooks.json,hooks,commands,agents,skills,extensions,policies,acknowledgments}
      reason: &outside Gemini CLI would later load this outside the sandbox.
    - {path: ~/.gemini/tmp/bin, reason: *outside, quiet: true}
network:
  allow: [generativelanguage.googleapis.com, cloudcode-pa.googleapis.com, oauth2.googleapis.com]
  deny:
    - {host: play.googleapis.com, reason: Gemini CLI sends usage figures here and works without that., quiet: true}
env:
  keep: [GEMINI_API_KEY, GOOGLE_API_KEY]
  set:
    # Its own sandbox cannot start inside this one.
    GEMINI_SANDBOX: "false"
