name: tests
on: push
permissions:
  contents: read
jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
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
