// Kegress-inject gives HyperShift's sidecars kegress's image.
package main

import (
	"context"
	"log/slog"
	"os"

	"k8s.io/klog/v2"

	"github.com/kegress/kegress/internal/app/controller"
	"github.com/kegress/kegress/internal/app/inject"
	"github.com/kegress/kegress/internal/app/rollout"
)

func main() {
	klog.SetSlogLogger(slog.New(slog.DiscardHandler)) // client-go logs errors that it returns too
	fleet := inject.Fleet{Commands: rollout.Commands(), Controller: controller.Run}
	os.Exit(inject.Main(context.Background(), os.Args[1:], os.Stdin, os.Stdout, os.Stderr, fleet))
}
