version: 1
files:
  approved: [./deploy/site.yaml]
  approved_delete: [./data/old]
network:
  allow:
    - {host: "api.example.net:443", public: true, reason: A person saved it., quiet: false}
    - $SERVICE_URL
sockets:
  allow: [$SSH_AUTH_SOCK]
commands:
  approved: [/usr/bin/kubectl]
credentials:
  - {env: SERVICE_KEY, host: api.example.net, host_env: SERVICE_URL, header: "X-Key: {}"}
