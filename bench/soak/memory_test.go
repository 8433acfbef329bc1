//go:build soak

package soak

import (
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/container"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pressure"
)

func TestSoakInASmallContainer(t *testing.T) {
	labtest.EachMode(t, func(t *testing.T, mode string) {
		for name, gateway := range map[string]string{"plain": "", "gateway": lab.TLSGatewayURL} {
			t.Run(name, func(t *testing.T) {
				s := pressure.Start(t, "../../bin/kegress", pressure.Options{Limit: container.SmallLimit, Mode: mode, Gateway: gateway})
				for start := time.Now(); time.Since(start) < *duration/4 && !t.Failed(); {
					for _, pattern := range pressure.Patterns {
						if once, tenfold := s.Withstand(t, pattern, 1), s.Withstand(t, pattern, 10); tenfold > 15*once {
							t.Errorf("%s: ten times the work took %.0f times the CPU", pattern.Name, tenfold.Seconds()/once.Seconds())
						}
					}
				}
			})
		}
	})
}
