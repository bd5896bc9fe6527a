name: tests
on: push
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - id: tests
        uses: ./ # in another repository: agentd/agentd@COMMIT
        with:
          run: make check
          allow-hosts: api.example.com *.example.org
          fail-on-denial: "true"
      - if: failure()
        run: echo "The summary has the report on $SANDBOX."
        env:
          SANDBOX: ${{ steps.tests.outputs.sandbox }}
  agent:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v6
      - run: npm install --global @anthropic-ai/claude-code
      - uses: ./ # from here on, whichever step starts claude starts it confined
        with:
          profile: packages
          draft: "true"
      - run: claude -p "Fix the failing tests" --dangerously-skip-permissions
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
      - run: agentctl diff >"$RUNNER_TEMP/fix.patch"
      - uses: actions/upload-artifact@v5
        with:
          path: ${{ runner.temp }}/fix.patch
