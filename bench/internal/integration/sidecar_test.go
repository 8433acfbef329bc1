package integration

import (
	"crypto/rand"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

// patience bounds the wait for what should happen at once.
const patience = 15 * time.Second

// labFlags tell a command where the lab is, and change none of its routes.
const labFlags = " --serving-port={port} --konnectivity-hostname={konnectivity_host} --konnectivity-port={konnectivity_port} --konnectivity-mode={mode}" +
	" --ca-cert-path={ca} --tls-cert-path={cert} --tls-key-path={key} --local-dns-server={local_dns} --direct-deny="

// serverOf returns the options for a version's server with the built-in agent, which needs no relay.
func serverOf(t *testing.T, version, mode string) lab.TunnelOptions {
	return lab.TunnelOptions{Mode: mode, Konnectivity: lab.Binaries{Server: labtest.Konnectivity(t, version).Server}}
}

// sidecar is a running kegress.
type sidecar struct {
	subject.Endpoint
	t   *testing.T
	lab *lab.Lab
}

// startSidecar runs a command line, such as "serve --sniff", for the length of the test.
func startSidecar(t *testing.T, place subject.Place, args string, settings subject.Settings) sidecar {
	t.Helper()
	template := "KUBECONFIG={kubeconfig} HTTP_PROXY={mgmt_proxy} HTTPS_PROXY={mgmt_proxy} " + labtest.Kegress(t) + " " + args + labFlags + " --admin-address={admin}"
	running := labtest.Must(labtest.Must(subject.FromTemplate(args, template, client.Fronts))(t).Start(place, settings))(t)
	t.Cleanup(running.Stop)
	return sidecar{running.Endpoints[client.Connect], t, place.Lab}
}

// visit returns the way by which the origin was reached, or "" and why not.
func (s sidecar) visit(front client.Front, protocol client.Protocol, target string) (lab.Way, error) {
	token := rand.Text()
	err := client.Visit{Protocol: protocol, Target: target, Token: token, Roots: s.lab.OriginCA.Pool}.Through(front, s.Address)
	arrivals := s.lab.Journal.Find(lab.Arrival, token)
	switch len(arrivals) {
	case 0:
		return "", err
	case 1:
		return arrivals[0].Way, err
	}
	return arrivals[0].Way, fmt.Errorf("it arrived more than once: %q", arrivals)
}

// goes requires that a visit succeeds, by way.
func (s sidecar) goes(way lab.Way, front client.Front, protocol client.Protocol, target string) {
	s.t.Helper()
	if got, err := s.visit(front, protocol, target); got != way || err != nil {
		s.t.Errorf("%s to %s by %s: came by %q with error %v, want %s", protocol, target, front, got, err, way)
	}
}

// logs requires a line with all the parts.
func (s sidecar) logs(parts ...string) {
	s.t.Helper()
	labtest.Eventually(s.t, patience, func() error {
		log := s.Process.Log()
		for line := range strings.Lines(log) {
			if !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) }) {
				return nil
			}
		}
		return fmt.Errorf("no line with %q in:\n%s", parts, log)
	})
}

// metric returns the value of a series.
func (s sidecar) metric(series string) (float64, error) {
	text, err := get(&http.Transport{DisableKeepAlives: true}, "http://"+s.Admin+"/metrics")
	for line := range strings.Lines(text) {
		if value, ok := strings.CutPrefix(line, series+" "); ok {
			return strconv.ParseFloat(strings.TrimSpace(value), 64)
		}
	}
	return 0, errors.Join(fmt.Errorf("there is no %s", series), err)
}

func (s sidecar) metricIs(series string, want float64) {
	s.t.Helper()
	labtest.Eventually(s.t, patience, func() error {
		got, err := s.metric(series)
		if err == nil && got != want {
			return fmt.Errorf("%s is %v, want %v", series, got, want)
		}
		return err
	})
}

// probe runs "explain --probe" with the sidecar's own settings.
func (s sidecar) probe(code int, args string, wants ...string) {
	s.t.Helper()
	run(s.t, code, slices.Concat([]string{s.Argv[0], "explain", "--probe"}, s.Argv[2:], strings.Fields(args)), s.Env, wants...)
}
