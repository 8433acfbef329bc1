// Kegress-bench is a conformance suite and benchmark for egress proxies.
package main

import (
	"os"

	"github.com/kegress/kegress/bench"
)

func main() { os.Exit(bench.Main()) }
