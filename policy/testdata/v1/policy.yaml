# Every key of version 1, and every form of an entry.
version: 1
extends: [./team.yaml]
grants: all
files:
  read: [~/datasets]
  write: [., "~/.cache/{tool,other}"]
  protect: [./migrations]
  no_delete: [./data]
  deny:
    - "**/.env"
    - "./keys/id_?[a-z]*"
    - {path: ./customers, reason: Customer data stays out., quiet: true}
  ask: [./deploy]
  except: [./.editor]
network:
  allow:
    - api.example.com
    - "*.example.org"
    - git.example.com:22
    - 10.20.0.0/16:5432
    - localhost:8000-8099
    - "udp://[2001:db8::1]:*"
  deny: [{host: uploads.example.org, reason: Nothing leaves., quiet: true}]
  ask: ["*"]
  listen: [localhost, {host: 192.0.2.0/24, reason: The office., quiet: false}]
  private: true
sockets:
  allow: ["/run/db/*", "@bus"]
  deny: [{path: /run/db/admin, reason: Not the admin's., quiet: true}]
commands:
  allow: [sh, sleep, getent, touch, cat, {path: /opt/tools/**}]
  deny: [{name: terraform, reason: No changes to production., quiet: true}]
  ask: [kubectl]
syscalls:
  deny: [{name: acct, reason: Not needed., quiet: true}]
  allow: [sysinfo]
env:
  keep: [TEAM_NAME]
  drop: [{name: "CORP_*", reason: The company's., quiet: true}]
  set: {CI: "true"}
limits: {memory: 256MiB, cpu: 1.5, processes: 64, time: 30m}
audit:
  allowed: [write, connect]
credentials:
  - env: FORGE_TOKEN
    url_env: FORGE_URL
    host: forge.example.com:8443
    header: "Authorization: Bearer {}"
    methods: [GET, POST]
    paths: [/repos/*/issues]
    optional: true
  - {env: FILE_TOKEN, url_env: FILE_URL, host: a.example.com, header: "X-Key: {}", file: ~/token, lifetime: 5m}
  - {env: FRESH_TOKEN, url_env: FRESH_URL, host: b.example.com, header: "X-Key: {}", command: [echo, sample], lifetime: 50m}
tools:
  greet:
    description: Greets someone.
    command: [echo, hello, "{1}"]
    args: {1: "[a-z]+"}
    env: {TZ: UTC}
    timeout: 5s
    max_lines: 200
    max_bytes: 1KiB
    ask: true
