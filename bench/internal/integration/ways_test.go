package integration

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

func TestTheProbeComparesTheWays(t *testing.T) {
	t.Parallel()
	l, tunnel := labtest.Start(t, serverOf(t, labtest.EarlyOK, lab.HTTPConnect))
	labtest.Must(tunnel.StartGateways("", lab.Attached))(t)
	s := startSidecar(t, subject.At(l, tunnel), useAttached+" --dial-timeout=7s", subject.Settings{})
	const directory = "dc." + lab.ClusterZone + ":636"
	args := "--probe-ca-path=" + l.Path("origin-ca.crt") + " ldaps://" + directory
	ways := func(code int, args string, wants ...string) string {
		out := run(t, code, slices.Concat([]string{s.Argv[0], "explain", "--probe"}, s.Argv[2:], strings.Fields(args)), s.Env, wants...)
		return strings.Join(regexp.MustCompile(`(?m)^  way +\w+`).FindAllString(out, -1), "")
	}
	want := func(got, want string) {
		t.Helper()
		if got = strings.Join(strings.Fields(got), " "); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
	want(ways(0, args, "gateway ok"), "way ok way ok way ok")
	want(ways(0, "http://idp."+lab.ClusterZone), "way ok way ok way ok")

	older := lab.GatewayNames(lab.Attached)[0]
	labtest.Check(t, l.SetFirewall(older, lab.Reject))
	want(ways(0, args, "cannot reach "+directory+", though another way can"), "way FAILED way ok way ok")
	labtest.Check(t, l.SetFirewall(older, lab.SmallMTU))
	want(ways(1, args, "target-tls FAILED", "failure gateway: timeout", "MTU"), "way FAILED way ok way ok")

	labtest.Check(t, errors.Join(l.SetFirewall(older, lab.Open), tunnel.StopAgent()))
	want(ways(0, args, "no agent answers"), "way ok way ok way FAILED")
}

// As troubleshooting.md has a tenant do in the gateway's pod.
func TestAProbeWithNoTunnel(t *testing.T) {
	t.Parallel()
	l := labtest.Must(lab.Start(lab.Options{}))(t)
	defer l.Close()
	argv := strings.Fields(labtest.Kegress(t) + " explain --probe --konnectivity-mode none --direct-deny= --probe-ca-path " + l.Path("origin-ca.crt"))
	run(t, 0, append(argv, "ldaps://127.0.0.1:"+l.DirectPort(lab.LDAPS)), []string{}, "route direct", "ldap ok")
}
