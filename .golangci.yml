version: "2"

run:
  build-tags: [e2e]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - durationcheck
    - errorlint
    - gocheckcompilerdirectives
    - gocritic
    - lll
    - makezero
    - misspell
    - nakedret
    - nilnesserr
    - nolintlint
    - predeclared
    - revive
    - unconvert
    - unparam
    - wastedassign
  settings:
    errcheck:
      # Nothing useful can be done when printing to a terminal fails.
      exclude-functions: [fmt.Fprint, fmt.Fprintf, fmt.Fprintln]
    gocritic:
      disable-all: true
      enabled-checks: [evalOrder, initClause]
    lll:
      line-length: 120
      tab-width: 4
    nakedret:
      max-func-lines: 0
    revive:
      rules:
        - name: exported
        - name: package-comments
        - name: indent-error-flow
        - name: superfluous-else
        - name: receiver-naming
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    rules:
      # Code that must know whether a write reached the disk checks Sync or Close of its own accord.
      - linters: [errcheck]
        text: 'Error return value of `(.*\.)?Close` is not checked'

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
