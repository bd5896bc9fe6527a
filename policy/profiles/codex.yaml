# Codex: default, its state, its key and its hosts. `agentctl codex` also gives it the flags that it needs here.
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
  allow: [api.openai.com, auth.openai.com, chatgpt.com, $OPENAI_BASE_URL]
  ask: ["*"]
  deny:
    - {host: ab.chatgpt.com, reason: Codex sends usage figures here and works without that., quiet: true}
credentials:
  - {env: OPENAI_API_KEY, header: &bearer "Authorization: Bearer {}", host: &api api.openai.com, host_env: OPENAI_BASE_URL, optional: true}
  - {env: CODEX_API_KEY, header: *bearer, host: *api, optional: true}
