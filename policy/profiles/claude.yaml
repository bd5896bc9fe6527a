# Claude Code: default, its state, its key and its hosts.
version: 1
extends: [default]
checkpoint: true
files:
  # Only transcripts and the sign-in reach sessions outside. All else that it changes there goes to a layer.
  cache:
    - ~/.claude
  write:
    - ~/.claude/projects/
    - ~/.claude/{.credentials.json,history.jsonl}
    - ~/.cache/claude-cli-nodejs
    # Without a view it needs these too: drafts and locks of the sign-in, and the settings that only sandboxes load.
    - ~/.claude/{.credentials.json.tmp.*,.oauth_refresh.lock*,.storage-write.lock*,.claude.json*}
  read:
    - ~/.claude
    # These may be links to where the user keeps such files.
    - ~/.claude/{settings.json,settings.local.json,keybindings.json,CLAUDE.md,hooks,commands,agents,skills,rules,workflows,output-styles,plugins}
    - ~/.claude/*.{sh,py,js}
    - ~/.local/share/claude
    - ~/.claude.json
  protect:
    # It tries to write these by itself, and works without that.
    - {path: ~/.claude/projects/*/memory, reason: &outside Claude Code would later load this outside the sandbox., quiet: true}
    - {path: "~/.claude.json*", reason: *outside, quiet: true}
    - {path: ~/.local/share/applications, reason: Claude Code registers itself for links; the desktop would run that outside., quiet: true}
    - {path: "~/.local/{share,state}/claude", reason: Claude Code is updated outside the sandbox., quiet: true}
    - {path: ~/.cache/dconf, reason: Asking for the desktop's settings works without this., quiet: true}
network:
  allow: [api.anthropic.com, claude.ai, claude.com, platform.claude.com, $ANTHROPIC_BASE_URL]
  ask: ["*"]
credentials:
  - {env: ANTHROPIC_API_KEY, header: "x-api-key: {}", host: &api api.anthropic.com, host_env: &url ANTHROPIC_BASE_URL, optional: true}
  - {env: ANTHROPIC_AUTH_TOKEN, header: &bearer "Authorization: Bearer {}", host: *api, host_env: *url, optional: true}
  - {env: CLAUDE_CODE_OAUTH_TOKEN, header: *bearer, host: *api, host_env: *url, optional: true}
env:
  set:
    # ~/.claude.json is rewritten all the time, yet it names the MCP servers that Claude Code starts.
    # With this, sandboxes keep their own in ~/.claude, which Claude Code does not read outside.
    CLAUDE_CONFIG_DIR: ~/.claude
    # Updates and usage reports need hosts that are not allowed.
    CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC: "1"
    CLAUDE_CODE_DISABLE_OFFICIAL_MARKETPLACE_AUTOINSTALL: "1"
