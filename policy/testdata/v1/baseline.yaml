# The keys that only a baseline can hold.
version: 1
network:
  only: [api.example.com, "*.example.org:443", {host: 10.20.0.0/16}]
