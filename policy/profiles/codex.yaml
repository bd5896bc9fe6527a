# Codex: default, its state, its key and its hosts. Start it with --sandbox danger-full-access, since
# its own sandbox cannot start inside this one; with --no-daemon, or it will look for a background
# server to run its commands; and with --disable plugins, or it will try to fetch them.
version: 1
extends: [default]
files:
  read:
    - ~/.agents
  write:
    - ~/.codex
  protect:
    - path: ~/.codex/{*.toml,hooks.json,hooks,.env,AGENTS.md,AGENTS.override.md,rules,prompts,agents,packages}
      reason: &outside Codex would later load this outside the sandbox.
    - {path: "~/.codex/{app-server-control,app-server-daemon}", reason: &server "Codex's background server is shared with sessions outside the sandbox; start Codex with --no-daemon."}
    # It tries to refresh these by itself, and works without that.
    - {path: "~/.codex/{skills,plugins}", reason: *outside, quiet: true}
sockets:
  deny:
    - {path: /tmp/codex-daemon-*, reason: *server}
network:
  allow: [api.openai.com, auth.openai.com, chatgpt.com]
  deny:
    - {host: ab.chatgpt.com, reason: Codex sends usage figures here and works without that., quiet: true}
env:
  keep: [OPENAI_API_KEY, CODEX_API_KEY]
