version: 1
checkpoint: true
