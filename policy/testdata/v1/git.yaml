version: 1
git:
  allow: [fetch, push, {name: sign, reason: Commits must be signed here., quiet: false}]
