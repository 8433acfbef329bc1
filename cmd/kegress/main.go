// Kegress is the egress proxy for hosted Kubernetes control planes.
package main

import (
	"os"

	"github.com/kegress/kegress/internal/app/cli"
)

func main() { os.Exit(cli.Main(os.Args, os.Environ(), os.Stdout, os.Stderr)) }
