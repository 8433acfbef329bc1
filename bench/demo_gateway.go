package bench

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/load"
	"github.com/kegress/kegress/bench/internal/subject"
)

// withAndWithout prints what show finds with a sidecar that uses the gateways, and with one that does not.
func withAndWithout(kegress subject.Subject, place subject.Place, show func(proxy string, byGateway bool) (string, error)) error {
	for _, with := range []struct {
		name    string
		subject subject.Subject
	}{{"with the gateway", kegress.WithGateway(lab.TLSGatewayURL)}, {"without it", kegress}} {
		running, err := with.subject.Start(place, subject.Settings{})
		if err != nil {
			return err
		}
		found, err := show(running.Endpoints[client.Connect].Address, with.subject.Gateway != "")
		if running.Stop(); err != nil {
			return fmt.Errorf("%s: %w", with.name, err)
		}
		fmt.Printf("  %-16s  %s\n", with.name, found)
	}
	return nil
}

// showSlowNeighbour times one login beside a slow download.
func showSlowNeighbour(kegress subject.Subject, place subject.Place) error {
	fmt.Printf("\nA login while another client reads a download at %d MB/s, through the same agent\n", load.SlowRate/1_000_000)
	return withAndWithout(kegress, place, func(proxy string, _ bool) (string, error) {
		took, err := loginBesideDownload(place.Lab, proxy)
		return took.Round(time.Millisecond).String(), err
	})
}

func loginBesideDownload(l *lab.Lab, proxy string) (time.Duration, error) {
	login := client.Visit{Protocol: client.HTTPS, Target: "keycloak." + lab.ClusterZone + ":443", Token: "beside", Roots: l.OriginCA.Pool}
	if err := login.Through(client.Connect, proxy); err != nil { // so that DNS is not part of it
		return 0, err
	}
	slow, err := client.Open(client.Connect, proxy, "registry."+lab.CorpZone+":7")
	if err != nil {
		return 0, err
	}
	ctx, stop := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- load.ReadSlowly(ctx, slow) }()
	time.Sleep(time.Second) // for the buffers on the way to fill
	start := time.Now()
	err = login.Through(client.Connect, proxy)
	took := time.Since(start)
	stop()
	return took, cmp.Or(err, <-ended)
}
