# The servers and the linter are taken from PATH, or else installed from conda-forge into a cache.
INSTALL := go run ./internal/testing/servers/install
FUZZTIME ?= 20s
SOAK ?= 1h
VERSION ?= $(shell git describe --tags --match 'v*' --dirty 2>/dev/null || echo v0.0.0-$$(git describe --always --dirty 2>/dev/null || echo devel))
PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64
DIST ?= dist
# These are modules of their own, so that the library does not depend on what only they need.
MODULES := examples/redis monitor/browsertest

# Every build has the flags of a release, so the linter, the tests' programs and the binary share one compilation.
export CGO_ENABLED := 0
export GOFLAGS := $(shell go env GOFLAGS) -trimpath
# Only the race detector needs cgo. The programs that a test builds go without it. Vetting is left to make lint.
RACE := CGO_ENABLED=1 go test -race -exec 'env CGO_ENABLED=0' -vet=off -count=1
# These packages' tests compute much and start no goroutines, or run a program, so the race detector would only slow them down.
WITHOUT_RACE := bench $(addprefix internal/,bsonjson config configgen diskmap format fromconnector mapper where testing/demo)
# These link the SQL parser, which takes very long to compile with cgo and to start under the race detector.
WITHOUT_RACE += cmd/tidemark examples/orders $(addprefix sinks/postgres/,views internal/viewcompile internal/viewtest)
# These tests are too slow for make test. test-long runs them.
LONG := ^TestMainCasesWrite|^TestBuildsWorkOutside|^TestKeptDemo|^TestInterruptedDemo|^TestLongScanFinishes

.PHONY: build dist demo test lint tidy servers browser chart screenshot test-long test-sharded test-race test-upgrade test-driver fixtures mutants soak soak-faults fuzz compare-formats bench bench-peers

build:
	go build -o bin/tidemark ./cmd/tidemark

dist:
	mkdir -p "$(DIST)" && rm -f "$(DIST)"/tidemark-*-* "$(DIST)/SHA256SUMS"
	set -e; for platform in $(PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/}; \
		GOOS=$$os GOARCH=$$arch go build -ldflags '-s -w -X main.release=$(VERSION)' \
			-o "$(DIST)/tidemark-$$os-$$arch" ./cmd/tidemark; \
	done
	cd "$(DIST)" && $$(command -v sha256sum || echo shasum -a 256) tidemark-*-* >SHA256SUMS

demo:
	@go run ./internal/testing/demo

servers:
	@$(INSTALL) postgres pgbouncer mongodb mongodb=6.0 mongodb=8.0 mongodb=8.3 kafka registry redis promtool >/dev/null

# The status page is tested in Chromium or Chrome. Installing it takes root, on Debian.
browser:
	@command -v chromium >/dev/null || command -v google-chrome >/dev/null || [ -d "/Applications/Google Chrome.app" ] || \
		{ apt-get update -qq && apt-get install -qq -y --no-install-recommends chromium fonts-dejavu-core >/dev/null; } || \
		{ echo "Install Chromium or Chrome: the status page's test needs it." >&2; exit 1; }

chart:
	go test -count=1 -run TestChart ./docs -args -redraw

screenshot: browser
	go -C monitor/browsertest test -count=1 . -args -screenshot "$(CURDIR)/docs/status-page.png"

# Two packages at a time: the scenarios, and the others beside them. More would start too many servers.
# Sharded scenarios are slow, so only those about keys and the copy run here. test-sharded and test-race run them all.
test: servers browser
	go test -vet=off -count=1 -timeout 20m -skip '$(LONG)' $(WITHOUT_RACE:%=./%)
	TIDEMARK_SIM_SCHEDULES=200 $(RACE) -p 2 -timeout 40m \
		-skip '^TestSharded(Stream|Removal|Reader|Database|Wrapped|Lookup|Nudges|Drop)|$(LONG)' \
		$$(go list ./... | grep -v $(WITHOUT_RACE:%=-e '/%$$'))
	set -e; for module in $(MODULES); do go -C $$module test -vet=off -count=1 ./...; done

# The linter's cache holds paths, so one that another checkout has filled gives false findings.
lint: export GOLANGCI_LINT_CACHE := $(CURDIR)/bin/lint-cache
lint:
	go build ./...
	go vet -tags soak,peers,upgrade ./...
	linter=$$($(INSTALL) golangci-lint=2.12) && for module in . $(MODULES); do (cd $$module && "$$linter" run ./...) || exit 1; done

tidy:
	set -e; for module in . $(MODULES); do go -C $$module mod tidy $(TIDYFLAGS); done

test-long: servers
	go test -count=1 -timeout 30m -run '$(LONG)' ./bench ./internal/testing/demo ./integration/scenarios

test-sharded: servers
	go test -count=1 -timeout 30m -run TestSharded ./integration/scenarios
	go test -count=1 -tags soak -run OnShards ./sources/mongodb/internal/changestream

# Every scenario, with the race detector in the binary too.
test-race: servers
	CGO_ENABLED=1 go build -race -o bin/tidemark-race ./cmd/tidemark
	TIDEMARK_BINARY="$(CURDIR)/bin/tidemark-race" $(RACE) -timeout 60m ./integration/scenarios

# These two build the last release from git's history.
test-upgrade: servers
	go test -count=1 -timeout 10m -tags upgrade -run TestRollingDeploy ./integration/scenarios

fixtures: servers
	go test -count=1 -timeout 10m -tags upgrade -run TestRecordRelease ./integration/scenarios -args -record

# The MongoDB source uses a few of the driver's unstable packages. This tries the newest driver, and changes no file.
test-driver: servers
	set -e; dir=$$(mktemp -d); trap 'rm -rf "$$dir"' EXIT; cp go.mod go.sum "$$dir"; \
		go get -modfile "$$dir/go.mod" go.mongodb.org/mongo-driver/v2@latest; \
		go test -mod=mod -modfile "$$dir/go.mod" -count=1 -run TestDriver ./sources/mongodb/internal/server

mutants: servers
	go run ./internal/testing/mutants

soak: servers fuzz test-long test-race
	@$(INSTALL) mongodb=7.0 >/dev/null
	TIDEMARK_SIM_SCHEDULES=50000 go test -count=1 -timeout 60m ./internal/testing/sim
	go test -count=1 -p 1 -timeout 60m -tags soak -run TestSoak ./sinks/... ./sources/... ./integration ./internal/avro ./bench ./monitor
	TIDEMARK_VIEW_DRAWS=2000 go test -count=1 -timeout 60m -run Drawn ./sinks/postgres/internal/viewtest
	TIDEMARK_MONGODB_VERSION=6.0 go test -count=1 -timeout 30m ./integration/scenarios
	TIDEMARK_MONGODB_VERSION=7.0 go test -count=1 -timeout 30m ./integration/scenarios
	TIDEMARK_MONGODB_VERSION=8.3 go test -count=1 -timeout 30m -skip TestSharded ./integration/scenarios
	go test -count=1 -timeout 60m -tags soak -run TestSoak -skip TestSoakMixedFaults ./integration/scenarios
	$(MAKE) soak-faults

# All the kit's faults in random order, under writes. SOAK=10m is a shorter run.
soak-faults: servers
	go test -count=1 -timeout 0 -tags soak -v -run TestSoakMixedFaults ./integration/scenarios -args -soak $(SOAK)

# Go's fuzzer can take the end of its own time for a failure, with no failing input. That one runs again.
fuzz:
	@set -e; for package in $$(go list ./...); do \
		for target in $$(go test -list '^Fuzz' $$package | grep '^Fuzz' || true); do \
			fuzz="go test -run ^$$ -fuzz ^$$target$$ -fuzztime $(FUZZTIME) -fuzzminimizetime 1x $$package"; \
			if out=$$($$fuzz 2>&1); then echo "$$out"; continue; fi; \
			echo "$$out"; \
			case "$$out" in *"Failing input"*) exit 1 ;; *"context deadline exceeded"*) $$fuzz ;; *) exit 1 ;; esac; \
		done; \
	done

compare-formats: servers
	go test -count=1 -timeout 30m -tags peers -v ./internal/testing/peers

bench:
	@go run ./bench $(if $(CASE),-case $(CASE))

bench-peers:
	@go run ./bench -case peers
