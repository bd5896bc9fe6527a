# A preset: editors that run inside get their settings, and the one that runs outside can be reached.
version: 1
extends: [base]
files:
  read:
    - ~/.{vimrc,vim,exrc,nanorc,emacs,selected_editor}
    - ~/.config/{vim,nvim,nano,helix,micro,kak}
    - ~/.local/share/nvim
    # The program behind `code` in a remote window's terminal.
    - ~/.{vscode-server,vscode-server-insiders,cursor-server}/{bin,cli}
  cache:
    - ~/.local/state/nvim
  deny:
    - {path: "~/.viminfo*", reason: This holds text from other files; the editor works without it., quiet: true}
sockets:
  allow:
    - $VSCODE_IPC_HOOK_CLI
    - $NVIM
    - $XDG_RUNTIME_DIR/emacs/server
network:
  # The agents' extensions for editors listen here.
  allow: [$CLAUDE_CODE_SSE_PORT, $GEMINI_CLI_IDE_SERVER_PORT]
env:
  keep: [GEMINI_CLI_IDE_AUTH_TOKEN]
