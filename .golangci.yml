version: "2"

run:
  tests: true
  build-tags: [browser, node]
  timeout: 20m

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - gochecknoinits
    - misspell
    - nolintlint
    - revive
    - unconvert
  settings:
    depguard:
      rules:
        everywhere:
          list-mode: lax
          deny:
            - {pkg: k8s.io/kubernetes, desc: it is not meant to be imported}
        admission-engine:
          list-mode: lax
          files: ["!**/internal/admit/**"]
          deny:
            - {pkg: k8s.io/apiserver/pkg/admission, desc: it promises no stability; go through internal/admit}
        test-only:
          list-mode: lax
          files: ["!$test", "!**/hack/**", "!**/test/e2e/**", "!**/internal/testcluster/**"]
          deny:
            - {pkg: nodemoat/internal/testcluster, desc: it is for tests and hack only}
            - {pkg: nodemoat/internal/enroll/attest/attesttest, desc: it is for tests only}
        # Imports point down: cli, the four jobs, then snapshot, rbac and admit, then api.
        api:
          list-mode: lax
          files: ["**/api/v1alpha1/**", "!$test"]
          deny:
            - {pkg: nodemoat/internal, desc: the API types are the bottom layer}
        foundations:
          list-mode: lax
          files: ["**/internal/snapshot/**", "**/internal/rbac/**", "**/internal/admit/**", "!$test"]
          deny:
            - {pkg: nodemoat/internal/cli, desc: imports point down}
            - {pkg: nodemoat/internal/scan, desc: imports point down}
            - {pkg: nodemoat/internal/confine, desc: imports point down}
            - {pkg: nodemoat/internal/enroll, desc: imports point down}
            - {pkg: nodemoat/internal/quarantine, desc: imports point down}
        scan:
          list-mode: lax
          files: ["**/internal/scan/**", "!$test"]
          deny:
            - {pkg: nodemoat/internal/cli, desc: imports point down}
            - {pkg: nodemoat/internal/enroll, desc: the one edge between jobs is scan to confine}
            - {pkg: nodemoat/internal/quarantine, desc: the one edge between jobs is scan to confine}
        finding:
          list-mode: lax
          files: ["**/internal/scan/finding/**", "!$test"]
          deny:
            - {pkg: nodemoat/internal/scan, desc: finding is a leaf of scan}
            - {pkg: nodemoat/internal/confine, desc: finding is a leaf of scan}
        confine:
          list-mode: lax
          files: ["**/internal/confine/**", "!$test"]
          deny:
            - {pkg: nodemoat/internal/cli, desc: imports point down}
            - {pkg: nodemoat/internal/scan, desc: the one edge between jobs is scan to confine}
            - {pkg: nodemoat/internal/enroll, desc: the one edge between jobs is scan to confine}
            - {pkg: nodemoat/internal/quarantine, desc: the one edge between jobs is scan to confine}
        enroll:
          list-mode: lax
          files: ["**/internal/enroll/**", "!$test"]
          deny:
            - {pkg: nodemoat/internal/cli, desc: imports point down}
            - {pkg: nodemoat/internal/scan, desc: the one edge between jobs is scan to confine}
            - {pkg: nodemoat/internal/confine, desc: the one edge between jobs is scan to confine}
            - {pkg: nodemoat/internal/quarantine, desc: the one edge between jobs is scan to confine}
        quarantine:
          list-mode: lax
          files: ["**/internal/quarantine/**", "!$test"]
          deny:
            - {pkg: nodemoat/internal/cli, desc: imports point down}
            - {pkg: nodemoat/internal/scan, desc: the one edge between jobs is scan to confine}
            - {pkg: nodemoat/internal/confine, desc: the one edge between jobs is scan to confine}
            - {pkg: nodemoat/internal/enroll, desc: the one edge between jobs is scan to confine}
    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,testing.TB"}]
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: unreachable-code
        - name: unused-parameter
        - name: var-declaration
  exclusions:
    # Errors of Print, Close and Remove need no check.
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [nodemoat]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
