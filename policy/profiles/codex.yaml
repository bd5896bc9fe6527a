# Codex: default, its state, its key and its hosts. Start it with --sandbox danger-full-access, since
# its own sandbox cannot start inside this one, and with --disable plugins, or it will try to fetch them.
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
    # It tries to refresh these by itself, and works without that.
    - {path: "~/.codex/{skills,plugins}", reason: *outside, quiet: true}
network:
  allow: [api.openai.com, auth.openai.com, chatgpt.com]
  deny:
    - {host: ab.chatgpt.com, reason: Codex sends usage figures here and works without that., quiet: true}
env:
  keep: [OPENAI_API_KEY, CODEX_API_KEY]
