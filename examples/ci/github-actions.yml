# Copy this to .github/workflows/nodemoat.yml, name your manifests in the step
# "Scan", and set these two repository variables:
#   NODEMOAT_REPOSITORY   OWNER/NAME of your copy of nodemoat's source
#   NODEMOAT_REF          the tag or commit to build
name: nodemoat

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  scan:
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
      security-events: write
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      # A scan passes over hidden folders, so nodemoat's own examples stay out of it.
      - uses: actions/checkout@v4
        with:
          repository: ${{ vars.NODEMOAT_REPOSITORY }}
          ref: ${{ vars.NODEMOAT_REF }}
          path: .nodemoat
          persist-credentials: false
      - uses: actions/setup-go@v5
        with:
          go-version-file: .nodemoat/go.mod
          cache-dependency-path: .nodemoat/go.sum
      - name: Install nodemoat
        run: go -C .nodemoat install ./cmd/nodemoat

      - name: Scan
        id: scan
        run: |
          code=0
          nodemoat scan manifests/ -o sarif > nodemoat.sarif || code=$?
          echo "code=$code" >> "$GITHUB_OUTPUT"
          exit "$code"

      # Exit code 1 means findings. After 2 there is no report.
      - uses: github/codeql-action/upload-sarif@v3
        if: ${{ !cancelled() && (steps.scan.outputs.code == '0' || steps.scan.outputs.code == '1') }}
        with:
          sarif_file: nodemoat.sarif
          category: nodemoat
