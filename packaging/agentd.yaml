# The settings of agentd. Every key is optional; "systemctl reload agentd" reads them again, and
# "agentd --check" finds mistakes first. Relative paths start in this folder.
version: 1

# A policy whose restrictions join every sandbox, and that no user can lift.
#baseline: baseline.yaml

# A policy that joins every new sandbox as if its user had extended it: a proxy, mirrors, sockets.
#defaults: defaults.yaml

# Programs that are to run only in sandboxes. Outside, each is killed (refuse) or only logged (record).
#agents:
#  - {command: claude, unconfined: refuse}

# The oldest files of the audit log are removed beyond either bound. Each may be "unlimited".
#retention: {size: 1GiB, age: 90d}

# What each user's sandboxes have written to their cache folders is removed beyond either bound, the
# least recently used first. Each may be "unlimited".
#caches: {size: 10GiB, age: 30d}

# Each user's checkpoints, which `agentctl undo` needs, are removed likewise. Drafts never are.
#checkpoints: {size: 20GiB, age: 14d}

# Where the log is shipped. A new sink gets all that the log still holds, and each goes on from
# where it stopped. The format is json or ocsf; two sinks of one type need a name each.
#sinks:
#  - type: journald
#  - type: syslog
#    address: tls://logs.example.com:6514
#    tls: {ca: ca.pem, cert: host.pem, key: host.key}
#    filter: {verdicts: [deny], kinds: [exec, net]}    # only what matches either list
#  - type: otlp
#    address: https://collector.example.com:4318
#    headers_file: otlp.headers    # lines of "Name: value", with mode 600
#    format: ocsf

# Prometheus metrics, at /metrics. They hold only counts, and anyone who can connect may read them.
#metrics: {listen: "127.0.0.1:9464"}

# For each user other than root: sandboxes at once, and requests a second.
#quotas: {sandboxes: 1024, requests: 2000}
