# Every key of version 1.
version: 1
baseline: baseline.yaml
defaults: defaults.yaml
agents: [{command: my-agent, unconfined: refuse}, {command: /opt/agents, unconfined: record}]
quotas: {sandboxes: 20, requests: 100}
retention: {size: 2GiB, age: 30d}
caches: {size: 3GiB, age: 7d}
checkpoints: {size: 4GiB, age: 3d}
metrics: {listen: "127.0.0.1:9464"}
sinks:
  - type: journald
  - type: syslog
    name: siem
    format: ocsf
    address: tls://logs.example.com:6514
    max_size: 8192
    tls: {ca: cert.pem, cert: cert.pem, key: key.pem, server_name: siem.example.com}
  - type: otlp
    format: json
    address: https://collector.example.com:4318
    headers: {X-Team: builds}
    headers_file: headers
    compression: gzip
    filter: {verdicts: [deny], kinds: [exec, net]}
