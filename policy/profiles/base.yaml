# What default and strict share: the system, the user's tools, and the workspace.
#
# Nothing denied here lies inside something readable, for an ordinary user. That is what lets
# reads run at the kernel's speed, so allow ~/.cargo/bin rather than ~/.cargo less its credentials.
version: 1
extends: []
files:
  read:
    - /{usr,bin,sbin,lib,lib32,lib64,libx32,opt,etc,proc,sys,snap}
    - /nix/store
    - /home/linuxbrew
    - /var/lib/{dpkg,apt,rpm,ca-certificates}
    - /var/lib/sss/mc
    - /var/cache/{fontconfig,man}
    - /run/{resolvconf,NetworkManager,current-system}
    - /run/systemd/{resolve,userdb}
    - /etc/resolv.conf
    - $CA_FILES
    - $PROGRAMS
    - $GIT_TOP
    # Toolchains, whose programs on the PATH are often shims that start others.
    - ~/.{nvm,volta,pyenv,rbenv,rustup,asdf,sdkman,ghcup,opam,nix-profile,fonts,terminfo}
    - ~/.{cargo,local,bun,deno}/bin
    - ~/.local/lib
    - ~/.local/share/{mise,fnm,pipx,pnpm,virtualenvs}
    - ~/.local/share/uv/{python,tools}
    - ~/{bin,sdk,miniconda3,miniforge3,anaconda3}
    - ~/go/bin
    # Programs and browsers that tools download into their stores.
    - ~/.npm/_npx
    - ~/.gem/ruby
    - ~/.local/share/gem/ruby
    - ~/.dotnet/{dotnet,host,shared,sdk,sdk-manifests,packs,templates}
    - ~/.m2/wrapper
    - ~/.gradle/{wrapper,jdks}
    - ~/.cache/node/corepack
    - ~/.cache/pypoetry/virtualenvs
    - ~/.cache/{pre-commit,puppeteer,Cypress,electron,selenium}
    # Playwright also keeps browsers' profiles here, with their cookies.
    - ~/.cache/ms-playwright/{chromium,firefox,webkit,ffmpeg}*
    - ~/.cargo/env
    - $SETTINGS
    # Settings that hold no secrets.
    - ~/.{gitignore,gitignore_global,gitattributes,editorconfig,inputrc,tool-versions}
  write:
    - .
    - $GIT_STORE
    - /dev/{null,zero,full,random,urandom,tty,ptmx,pts}
    - /proc/*/{comm,oom_score_adj}
    - /proc/*/task/*/comm
  protect:
    - path: $GIT_FILES
      reason: This chooses the programs that git runs, also outside the sandbox.
    - path: $AUTOLOADED
      reason: An editor, a shell, an agent or a git hook would later load this outside the sandbox.
    - path: ~/.{gitconfig,pam_environment}
      reason: &login This would later run outside the sandbox.
    - {path: "~/.config/{agentd,git,systemd,autostart,environment.d,fish}", reason: *login}
    - {path: ~/.npm/_update-notifier-last-checked, reason: npm works without looking for its updates., quiet: true}
    - {path: /proc/*/coredump_filter, reason: Runtimes tune their core dumps here and work without that., quiet: true}
  deny:
    - {path: ~/.ssh, reason: &credentials This holds credentials.}
    - {path: "~/.{gnupg,password-store}", reason: *credentials}
    - {path: "~/.{aws,azure,kube,docker}", reason: *credentials}
    - {path: "~/.{git-credentials,vault-token,pgpass,pypirc}", reason: *credentials}
    - {path: "~/.config/{gcloud,gh,op,google-chrome,chromium}", reason: *credentials}
    - {path: ~/.config/git/credentials, reason: *credentials}
    - {path: "~/.cargo/{credentials,credentials.toml}", reason: *credentials}
    - {path: ~/.gem/credentials, reason: *credentials}
    - {path: ~/.local/share/gem/credentials, reason: *credentials}
    - {path: ~/.m2/settings-security.xml, reason: *credentials}
    - {path: ~/.npm/_logs, reason: npm's logs can hold tokens; it works without them., quiet: true}
    - {path: ~/.local/share/keyrings, reason: *credentials}
    - {path: ~/.terraform.d/credentials.tfrc.json, reason: *credentials}
    - {path: ~/.mozilla, reason: *credentials}
    - path: ~/.{netrc,npmrc,yarnrc,curlrc,wgetrc}
      reason: This often holds credentials; tools look for it and work without it.
      quiet: true
    - {path: ~/.config/go/telemetry, reason: Go keeps usage counters here and works without them., quiet: true}
    - path: ~/.{bashrc,bash_profile,bash_login,bash_logout,profile,zshrc,zshenv,zprofile}
      reason: Shell start-up files often hold secrets, and run outside the sandbox.
      quiet: true
    - path: ~/.{bash,zsh,python,node_repl}_history
      reason: Command histories often hold secrets.
      quiet: true
    # Root reads of the system only what every user may. These stay closed even where a policy allows all of /etc.
    - {path: "$IF_ROOT/etc/{shadow,shadow-,gshadow,gshadow-,krb5.keytab,wireguard}", reason: *credentials}
    - {path: $IF_ROOT/etc/ssh/ssh_host_*_key, reason: *credentials}
    - {path: $IF_ROOT/etc/ssl/private, reason: *credentials}
sockets:
  deny:
    # These yield to sockets.allow.
    - path: /run/systemd/userdb
      reason: &accounts A name service can do more than name users; programs fall back to /etc/passwd.
      quiet: true
    - {path: /var/lib/sss/pipes/nss, reason: *accounts, quiet: true}
    - {path: /run/nslcd/socket, reason: *accounts, quiet: true}
    - {path: /run/samba/winbindd/pipe, reason: *accounts, quiet: true}
syscalls:
  deny:
    - name: unshare
      reason: New namespaces open much of the kernel to attack. If an inner sandbox asked for one, turn that off; this one confines the whole tree.
    - {name: init_module, reason: &kernel It replaces or extends the kernel.}
    - {name: finit_module, reason: *kernel}
    - {name: delete_module, reason: *kernel}
    - {name: kexec_load, reason: *kernel}
    - {name: kexec_file_load, reason: *kernel}
    - {name: perf_event_open, reason: It can watch other processes and the kernel.}
    - {name: syslog, reason: The kernel's log tells of other processes.}
    - {name: add_key, reason: &keys Kernel keyrings hold the user's credentials.}
    - {name: request_key, reason: *keys}
    - {name: keyctl, reason: *keys}
    - {name: userfaultfd, reason: It lets a process stall the kernel at a moment of its choosing.}
    - {name: settimeofday, reason: &clock The clock is shared with the whole host.}
    - {name: clock_settime, reason: *clock}
    - {name: clock_adjtime, reason: *clock}
    - {name: adjtimex, reason: *clock}
    - {name: reboot, reason: &host It changes the whole host.}
    - {name: swapon, reason: *host}
    - {name: swapoff, reason: *host}
    - {name: acct, reason: *host}
    - {name: quotactl, reason: *host}
    - {name: quotactl_fd, reason: *host}
    - {name: sethostname, reason: *host}
    - {name: setdomainname, reason: *host}
    - {name: vhangup, reason: *host}
    - {name: iopl, reason: &ports It gives direct access to hardware.}
    - {name: ioperm, reason: *ports}
env:
  drop:
    - $SECRET_VALUES
    - "*TOKEN*"
    - "*SECRET*"
    - "*PASSWORD*"
    - "*PASSWD*"
    - "*PASSPHRASE*"
    - "*CREDENTIAL*"
    - "*API_KEY*"
    - "*APIKEY*"
    - "*ACCESS_KEY*"
    - "*PRIVATE_KEY*"
    - "*_KEY"
    - "*_PASS"
    - "*_PAT"
    - "*_AUTH"
    - "*_AUTH_CONFIG"
    - "*_WEBHOOK_URL"
    - "*CONNECTION_STRING*"
    - MYSQL_PWD
    - OP_SESSION*
    - BW_SESSION
    - SSH_AUTH_SOCK
  keep:
    - "*MAX_*TOKENS"
    - TOKENIZERS_PARALLELISM
