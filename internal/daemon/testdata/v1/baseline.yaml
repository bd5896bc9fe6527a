version: 1
files:
  deny: [/srv/payroll]
network:
  ask: ["*.corp.example.com"]
