version: 1
view: own
files:
  scratch: [~/scratch]
  cache: [~/.store]
