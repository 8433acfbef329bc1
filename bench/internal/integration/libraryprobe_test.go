package integration

import (
	"slices"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/proxy"
)

func TestLibraryProbeNamesTheHop(t *testing.T) {
	t.Parallel()
	labtest.EachMode(t, func(t *testing.T, mode string) {
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode})
		d := newDialer(t, libraryConfig(l, server))
		for url, last := range map[string]proxy.Stage{
			"https://oidc.public.test" + lab.DiscoveryPath: proxy.StageOIDC,
			"http://a.public.test":                         proxy.StageHTTP,
			"ldaps://dc.corp.test":                         proxy.StageLDAP,
		} {
			result := d.Probe(t.Context(), url, proxy.ProbeOptions{})
			reached := slices.ContainsFunc(result.Steps, func(s proxy.ProbeStep) bool { return s.Stage == last && s.Err == nil })
			if result.Failure != nil || !reached || (result.Certificate == nil) != strings.HasPrefix(url, "http:") {
				t.Errorf("%s: got %+v", url, result)
			}
		}
		for url, want := range map[string]proxy.Error{
			"https://intercepted.public.test":                 {Hop: proxy.HopCustomerProxy, Cause: proxy.TLSFailure},
			"https://blocked.public.test" + lab.DiscoveryPath: {Hop: proxy.HopCustomerProxy, Cause: proxy.ProxyForbidden},
			"https://unresolved.shared.test":                  {Hop: proxy.HopCustomerProxy, Cause: proxy.NoSuchHost},
			"ldap://" + lab.RefusingAddress:                   {Hop: proxy.HopTarget, Cause: proxy.Refused},
			"https://a.corp.test/lab/503?token=secret":        {Hop: proxy.HopTarget, Cause: proxy.BadReply},
		} {
			result := d.Probe(t.Context(), url, proxy.ProbeOptions{})
			got := result.Failure
			if got == nil || got.Hop != want.Hop || got.Cause != want.Cause || result.Advice == "" || strings.Contains(got.Error(), "secret") {
				t.Errorf("%s: got %+v, want %v", url, result, &want)
			}
			if !slices.ContainsFunc(result.Steps, func(s proxy.ProbeStep) bool { return s.Err != nil }) {
				t.Errorf("%s: no step failed in %+v", url, result.Steps)
			}
		}
	})
}

func TestLibraryProbeWithoutWorkers(t *testing.T) {
	t.Parallel()
	labtest.EachMode(t, func(t *testing.T, mode string) {
		l, server := labtest.Start(t, lab.TunnelOptions{Mode: mode, NoAgent: true})
		d := newDialer(t, libraryConfig(l, server))
		got := d.Probe(t.Context(), "https://oidc.public.test"+lab.DiscoveryPath, proxy.ProbeOptions{}).Failure
		if got == nil || got.Hop != proxy.HopKonnectivity || got.Cause != proxy.NoAgent {
			t.Errorf("got %v", got)
		}
	})
}
