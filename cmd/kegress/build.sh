#!/bin/sh
# Builds kegress and kegress-inject as they are shipped, from the module's root. Arguments go to "go build", as in "-o bin/".
# VERSION is what "kegress version" prints. FIPS=1 takes the certified version of Go's FIPS 140-3 module.
set -eu

case "${FIPS:-0}" in
0) ;;
1) export GOFIPS140=v1.0.0 ;;
*) echo 'FIPS must be 0 or 1' >&2; exit 1 ;;
esac

# Most of a sidecar's resident memory is its binary, so these keep that small:
# - grpcnotrace keeps html/template out, which lets the linker drop unused methods.
# - nethttpomithttp2 drops net/http's HTTP/2, which only the library's RoundTrip can use. gRPC has its own.
# - Packages that do next to nothing for a stream are compiled without inlining.
for cold in ./internal/app k8s.io sigs.k8s.io go.yaml.in google.golang.org/protobuf \
	github.com/fxamacker github.com/json-iterator github.com/miekg github.com/prometheus github.com/spf13; do
	set -- "-gcflags=$cold/...=-l" "$@"
done
CGO_ENABLED=0 exec go build -trimpath -tags grpcnotrace,nethttpomithttp2 \
	-ldflags "-s -w -X github.com/kegress/kegress/internal/base/version.release=${VERSION:-}" "$@" ./cmd/kegress ./cmd/kegress-inject
