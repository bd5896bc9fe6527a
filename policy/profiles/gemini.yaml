# Gemini CLI: default, its state, its key and its hosts.
version: 1
extends: [default]
checkpoint: true
files:
  # Only transcripts and the sign-in reach sessions outside. All else that it changes there goes to a layer.
  cache:
    - ~/.gemini
  write:
    - ~/.gemini/tmp/
    - ~/.gemini/{oauth_creds.json,google_accounts.json}
    # Without a view it needs these too: its list of projects, a folder for each, and its id.
    - ~/.gemini/{projects.json*,installation_id*,history*}
  read:
    - ~/.gemini
    # These may be links to where the user keeps such files.
    - ~/.gemini/{settings.json,GEMINI.md,hooks,commands,agents,skills,extensions,policies}
    - ~/.agents
  protect:
    # It tries to write these by itself, and works without that.
    - {path: ~/.gemini/tmp/bin, reason: &outside Gemini CLI would later load this outside the sandbox., quiet: true}
    - {path: ~/.gemini/tmp/*/memory, reason: *outside, quiet: true}
network:
  allow:
    - generativelanguage.googleapis.com
    - aiplatform.googleapis.com
    - cloudcode-pa.googleapis.com
    - oauth2.googleapis.com
    - $GOOGLE_GEMINI_BASE_URL
    - $GOOGLE_VERTEX_BASE_URL
  ask: ["*"]
  deny:
    - {host: play.googleapis.com, reason: Gemini CLI sends usage figures here and works without that., quiet: true}
credentials:
  - {env: GEMINI_API_KEY, header: "x-goog-api-key: {}", host: generativelanguage.googleapis.com, host_env: GOOGLE_GEMINI_BASE_URL, optional: true}
  # With a key, Vertex AI has one host for all regions.
  - {env: GOOGLE_API_KEY, header: "x-goog-api-key: {}", host: aiplatform.googleapis.com, host_env: GOOGLE_VERTEX_BASE_URL, optional: true}
env:
  set:
    # Its own sandbox cannot start inside this one.
    GEMINI_SANDBOX: "false"
