VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
FUZZTIME ?= 1m
SOAKTIME ?= 10m
# FULL=1 adds what would not fit CI's time: v0.34.0, more of the conformance matrix, another architecture, "go install", the release.
SHORT = $(if $(FULL),,-short)
# For the lab's programs, which so share one build cache. cmd/kegress/build.sh has the sidecar's flags.
LABFLAGS := -trimpath -tags grpcnotrace
LABENV := GOWORK='$(CURDIR)/bench/konnectivity/builtin.work' CGO_ENABLED=0

.PHONY: build demo unit test lint compat e2e cluster guest konnectivity conformance bench soak fuzz docs release emulated clean

build:
	VERSION='$(VERSION)' FIPS='$(FIPS)' sh cmd/kegress/build.sh -o bin/
	$(LABENV) go build $(LABFLAGS) \
		-ldflags '-s -w -X github.com/kegress/kegress/internal/base/version.release=$(VERSION)' -o bin/ ./cmd/kegress-bench

demo: build
	bin/kegress-bench demo

# Only these, since the race detector takes minutes over what kegress-bench alone links.
TESTED = $(shell go list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./...)
WITH_LAB := github.com/kegress/kegress/bench/%

# Needs only Go, and starts no server.
unit:
	@go test -race -vet off $(filter-out $(WITH_LAB),$(TESTED))

# The packages that start a lab run one at a time, since their deadlines are real.
test: unit
	go test -race -vet off -p 1 -parallel 6 -timeout 25m $(SHORT) $(filter $(WITH_LAB),$(TESTED))

# With the lab's dependencies, since Konnectivity's client-go takes minutes to compile. The tests have go.mod's.
lint:
	$(LABENV) go build $(LABFLAGS) ./...
	$(LABENV) go vet -trimpath -tags grpcnotrace,e2e,soak,cluster,guest ./...
	$(LABENV) GOFLAGS=-trimpath golangci-lint run --build-tags grpcnotrace

# Fails if the tree has lost a name that the release's docs show, or cannot read its files. It lists the deliberate breaks.
compat:
	$(LABENV) go build $(LABFLAGS) -o out/ ./bench/internal/compat
	out/compat -release 97f89f2 -older 411e8f0

# Needs root and the programs that .ci/run installs.
e2e: build
	go test -race -vet off -count 1 -parallel 3 -timeout 25m $(SHORT) -tags e2e ./bench/e2e

# The docs on a real kubelet, and 2,000 control planes. It needs what e2e does, and cgroups of version 1.
# Each test has a new node. For example, "make cluster CLUSTER=ProxyCost".
CLUSTER ?= Adopting Troubleshooting TwoThousand ProxyRollout ProxyIsNeverWorse ProxyUnderFaults WithoutGateway ProxyCost
cluster: build konnectivity-v0.30.3
	set -e; for test in $(CLUSTER); do bench/cluster/run.sh -test.run $$test; done

# Memory limits under cgroups of version 2, in qemu. For example, "make guest ARGS=-test.run=TooMany/plain KEGRESS=path/to/another".
guest: build konnectivity-v0.30.3
	CGO_ENABLED=0 go test -c $(LABFLAGS),guest -o out/guest/guest.test ./bench/guest
	bench/guest/run.sh $(or $(KEGRESS),bin/kegress) $(ARGS)

# Servers and agents on their own, each from its module in bench/konnectivity.
konnectivity: $(patsubst bench/konnectivity/%/go.mod,konnectivity-%,$(wildcard bench/konnectivity/*/go.mod))

konnectivity-%:
	CGO_ENABLED=0 go -C bench/konnectivity/$* build $(LABFLAGS) -ldflags '-s -w' -o '$(CURDIR)/bin/konnectivity/$*/' tool

conformance: build
	bin/kegress-bench conformance --json out/conformance.json --junit out/conformance.xml --html out/conformance.html $(ARGS)

# For example, "make conformance-v0.30.3".
conformance-%: build konnectivity-%
	bin/kegress-bench conformance --konnectivity-server bin/konnectivity/$*/server --konnectivity-agent bin/konnectivity/$*/agent \
		--json out/$@.json --junit out/$@.xml --html out/$@.html $(ARGS)

bench: build
	bin/kegress-bench load --json out/load.json --html out/load.html $(ARGS)

soak: build
	go test -count 1 -timeout 0 -v -tags soak ./bench/soak -duration $(SOAKTIME)

fuzz:
	@set -e; grep -rHo --include '*_test.go' '^func Fuzz[A-Za-z]*' . | while IFS=': ' read -r file _ name; do \
		go test -run '^$$' -fuzz "^$$name$$" -fuzztime $(FUZZTIME) "$$(dirname "$$file")"; \
	done

# Prints a file of rules, $(1), as a PrometheusRule with the name $(2).
prometheusrule = { printf '%s\n' '\# Made from $(1) by "make docs".' 'apiVersion: monitoring.coreos.com/v1' 'kind: PrometheusRule' \
	'metadata:' '  name: $(2)' 'spec:'; sed '/^ *\#/d; /^$$/d; s/^/  /' $(1); }

docs:
	go test ./internal/app/cli -run TestFlagReference -update
	$(call prometheusrule,deploy/alerts.yaml,kegress) >deploy/monitoring/prometheusrule.yaml
	$(call prometheusrule,deploy/controller-alerts/alerts.yaml,kegress-controller) >deploy/controller-alerts/prometheusrule.yaml
	sh deploy/ocm/addon.sh >deploy/ocm/gateway.yaml

# Needs GNU tar. For example, "make release VERSION=v0.1.0".
release:
	VERSION='$(VERSION)' FIPS='$(FIPS)' sh release/release.sh

# The unit tests and one login of each kind, on other processors. Needs qemu-user.
emulated: emulated-arm64 emulated-s390x

emulated-%: QEMU = qemu-$(subst arm64,aarch64,$*)
emulated-%: build
	GOARCH=$* CGO_ENABLED=0 go test -vet off -exec $(QEMU) $(filter-out $(WITH_LAB),$(TESTED))
	GOARCH=$* sh cmd/kegress/build.sh -o out/$*/
	printf '#!/bin/sh\nexec $(QEMU) "$(CURDIR)/out/$*/kegress" "$$@"\n' >out/$*/run && chmod +x out/$*/run
	bin/kegress-bench demo --kegress out/$*/run

clean:
	rm -rf bin out dist
