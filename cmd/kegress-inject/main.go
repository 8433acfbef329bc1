// Kegress-inject gives HyperShift's sidecars kegress's image.
package main

import (
	"context"
	"os"

	"github.com/kegress/kegress/internal/app/inject"
	"github.com/kegress/kegress/internal/app/rollout"
)

func main() {
	os.Exit(inject.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr, rollout.Commands()...))
}
