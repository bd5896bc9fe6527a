# A preset: the package registries that the user's own tools are set to use.
version: 1
extends: [base]
network:
  allow: [$REGISTRIES]
