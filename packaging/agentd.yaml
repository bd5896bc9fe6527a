# The settings of agentd. Every key is optional; "systemctl reload agentd" reads them again, and
# "agentd --check" finds mistakes first. Relative paths start in this folder.
version: 1

# A policy whose restrictions join every new sandbox, and that no user can lift.
#baseline: baseline.yaml

# The oldest files of the audit log are removed beyond either bound. Each may be "unlimited".
#retention: {size: 1GiB, age: 90d}

# Where the log is shipped.
#sinks:
#  - type: journald

# Prometheus metrics, at /metrics. They hold only counts, and anyone who can connect may read them.
#metrics: {listen: "127.0.0.1:9464"}

# For each user other than root: sandboxes at once, and requests a second.
#quotas: {sandboxes: 1024, requests: 2000}
