version: "2"
run:
  build-tags: [netns, reference, mutants, services, docker, install]
linters:
  enable: [bodyclose, copyloopvar, errorlint, gocritic, intrange, misspell, nilerr, revive, unconvert, usestdlibvars]
  settings:
    gocritic:
      disabled-checks: [exitAfterDefer]
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt]
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
