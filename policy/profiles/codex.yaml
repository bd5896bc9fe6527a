# Codex: default, its state, its key and its hosts. Start it with --sandbox danger-full-access, since
# its own sandbox cannot start inside this one; with --no-daemon, or it will look for a background
# server to run its commands; and with --disable plugins, or it will try to fetch them.
version: 1
extends: [default]
checkpoint: true
files:
  # Only transcripts and the sign-in reach sessions outside. All else that it changes there goes to a layer.
  cache:
    - ~/.codex
  write:
    - ~/.codex/{sessions,archived_sessions}/
    - ~/.codex/{auth.json,history.jsonl}
    # Without a view it needs these too: its logs, its indexes of the transcripts, and its locks.
    - ~/.codex/{logs,state,thread_history,turn_metadata}_*.sqlite*
    - ~/.codex/{installation_id*,thread-writer-locks*}
  read:
    - ~/.codex
    # These may be links to where the user keeps such files.
    - ~/.codex/{*.toml,hooks.json,hooks,AGENTS.md,AGENTS.override.md,rules,prompts,agents,skills,plugins}
    - ~/.agents
  protect:
    - {path: "~/.codex/{app-server-control,app-server-daemon}", reason: &server "Codex's background server is shared with sessions outside the sandbox; start Codex with --no-daemon."}
sockets:
  deny:
    - {path: /tmp/codex-daemon-*, reason: *server}
network:
  allow: [api.openai.com, auth.openai.com, chatgpt.com]
  deny:
    - {host: ab.chatgpt.com, reason: Codex sends usage figures here and works without that., quiet: true}
env:
  keep: [OPENAI_API_KEY, CODEX_API_KEY]
