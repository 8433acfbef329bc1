package integration

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
	"github.com/kegress/kegress/bench/internal/subject"
	"github.com/kegress/kegress/internal/app/explain"
)

// probeCase is a URL and what its probe must say. Whatever must not be shown has "secret" in it.
type probeCase struct {
	url string
	// failure is "hop cause", or empty for a working path.
	failure string
	// says are in the text, and in the JSON's failure, notes and steps.
	says []string
}

// prober runs the real "explain --probe" with a sidecar's flags.
type prober struct {
	t         *testing.T
	argv, env []string
}

func newProber(t *testing.T, place subject.Place, settings subject.Settings) prober {
	e := labtest.Must(labtest.Must(subject.Kegress(labtest.Kegress(t)))(t).Commands[0].Fill(place, settings))(t)
	return prober{t, slices.Concat([]string{e.Argv[0], "explain", "--probe"}, e.Argv[2:]), e.Env}
}

// finds probes the cases in both formats.
func (p prober) finds(cases ...probeCase) (reports []explain.Report) {
	t := p.t
	t.Helper()
	argv, code := slices.Clone(p.argv), 0
	for _, c := range cases {
		if argv = append(argv, c.url); c.failure != "" {
			code = 1
		}
	}
	text, encoded := run(t, code, argv, p.env), run(t, code, append(argv, "-o=json"), p.env)
	if all := text + encoded; strings.Contains(all, "secret") || strings.ContainsAny(all, "\x1b\a") || strings.Contains(all, `\u001b`) {
		t.Errorf("a secret or a control character is shown:\n%q", all)
	}
	_, encoded, _ = strings.Cut(encoded, "[\n") // warnings come first
	labtest.Check(t, json.Unmarshal([]byte("["+encoded), &reports))
	var texts []string
	for line := range strings.Lines(text) {
		if strings.HasPrefix(line, " ") {
			texts[len(texts)-1] += line
		} else if !strings.HasPrefix(line, "warning:") {
			texts = append(texts, line)
		}
	}
	if len(reports) != len(cases) || len(texts) != len(cases) {
		t.Fatalf("not %d reports:\n%s", len(cases), text)
	}
	for i, c := range cases {
		c.check(t, reports[i], texts[i])
	}
	t.Log(text)
	return reports
}

func (c probeCase) check(t *testing.T, r explain.Report, text string) {
	t.Helper()
	failure, fields, line := "", slices.Clone(r.Notes), "failure"
	for _, step := range r.Steps {
		fields = append(fields, step.Subject)
	}
	if f := r.Failure; f != nil {
		failure, fields = string(f.Hop)+" "+string(f.Cause), append(fields, f.Error, f.Check)
		line += " " + string(f.Hop) + ": " + f.Cause.Error()
	}
	words := strings.Join(strings.Fields(text), " ")
	if failure != c.failure || strings.Contains(words, line) != (failure != "") {
		t.Errorf("%s: the failure is %q, want %q:\n%s", c.url, failure, c.failure, text)
	}
	for _, want := range c.says {
		if !strings.Contains(words, want) || !strings.Contains(strings.Join(fields, "\n"), want) {
			t.Errorf("%s: no %q in both %q and:\n%s", c.url, want, fields, text)
		}
	}
}

func probed(url, failure string, says ...string) probeCase { return probeCase{url, failure, says} }

// corporateFaults has a healthy control before each fault.
var corporateFaults = []probeCase{
	probed("https://a.public.test", "", "GET / answered 200 OK"),
	probed("https://intercepted.public.test", "customer-proxy tls-failure", "CN=intercepted.public.test, issued by CN="+lab.InspectionCA+", valid until 20", "intercepts TLS"),

	probed("https://oidc.public.test"+lab.DiscoveryPath, "", "the discovery document of https://oidc.public.test"),
	probed("https://blocked.public.test"+lab.DiscoveryPath, "customer-proxy proxy-403", "answered 403 Forbidden", "block page"),
	probed("https://blocked-ok.public.test"+lab.DiscoveryPath, "customer-proxy bad-reply", "not a discovery document", "block page"),
	probed("https://blocked-squid.public.test", "customer-proxy proxy-403", "access rules"),
	probed("https://blocked.public.test", "", "answered 403 Forbidden", "block page can look the same"),

	probed("http://a.public.test", "", "GET / answered 200 OK"),
	probed("http://forbidden.public.test", "customer-proxy proxy-403", "access rules"),
	probed("https://ntlm.public.test", "customer-proxy proxy-407", "offers Negotiate, NTLM", "only Basic"),
	probed("http://digest.public.test", "customer-proxy proxy-407", "offers Digest", "only Basic"),

	probed("https://unresolved.corp.test", "", "answered 200 OK"), // by NO_PROXY
	probed("https://unresolved.shared.test", "customer-proxy no-such-host", "the data plane resolves", "add unresolved.shared.test to NO_PROXY"),
	probed("http://unresolved.shared.test", "customer-proxy no-such-host", "add unresolved.shared.test to NO_PROXY"),
	probed("https://unforwarded.shared.test", "customer-proxy no-such-host", "add unforwarded.shared.test to NO_PROXY"),
	probed("https://unresolved.missing.test", "target no-such-host", "cannot resolve it either"),

	probed("https://filtered.corp.test", "", "answered 200 OK"),
	probed("https://filtered.public.test", "customer-proxy broken", "before any byte of TLS", "the proxy's filter"),

	probed("ldap://dc.corp.test", "", "root DSE", "StartTLS"),
	probed("ldaps://dc.corp.test", "", "root DSE"),
	probed("ldap://dc.corp.test:80", "target bad-reply", "not LDAP", "a directory listens on that port"),
	probed("ldap://dc.corp.test:636", "target broken", "ldaps:// 636"),
	probed("ldaps://dc.corp.test:443", "target bad-reply", "not LDAP"),

	probed("ldap://"+lab.RefusingAddress, "target refused", "listens on that port"),
	probed("https://"+lab.RefusingAddress, "target refused", "listens on that port"),
}

func TestProbeNamesCorporateFaults(t *testing.T) {
	t.Parallel()
	atOnce(t, []string{labtest.BuiltIn, labtest.EarlyOK, "gateway"}, func(t *testing.T, way string) {
		version, settings := way, subject.Settings{NoProxy: subject.NoProxy + "," + lab.RefusingAddress}
		if way == "gateway" {
			version, settings.Flags = labtest.EarlyOK, "--gateway="+lab.GatewayAddress
		}
		l, server := labtest.Start(t, serverOf(t, version, lab.HTTPConnect))
		if way == "gateway" {
			labtest.Must(l.StartGateways(lab.GatewayAddress))(t)
		}
		for i, r := range newProber(t, subject.At(l, server), settings).finds(corporateFaults...) {
			url := corporateFaults[i].url
			if presents := strings.Contains(url, "intercepted") || r.Failure == nil && !strings.HasPrefix(url, "http:"); presents && (r.Certificate == nil || r.CertificateExpiry.IsZero()) {
				t.Errorf("%s: no certificate is reported", url)
			}
			if r.Fallback {
				t.Errorf("%s counts as a fallback", url)
			}
		}
		if dials := l.Journal.Find(lab.AgentDial, lab.AddressOf("unresolved.shared.test")+":"); len(dials) > 0 {
			t.Errorf("the probe went round the proxy: %q", dials)
		}
		if slices.ContainsFunc(l.Journal.Find(lab.Arrival, ""), func(e lab.Event) bool { return e.Detail == "bind" }) {
			t.Error("the probe bound to the directory")
		}
	})
}

func TestProbeJudgesTheTarget(t *testing.T) {
	t.Parallel()
	l := labtest.Must(lab.Start(lab.Options{}))(t)
	t.Cleanup(l.Close)
	options := serverOf(t, labtest.BuiltIn, lab.GRPC)
	options.Ports = map[string]string{"2389": labtest.Must(l.StartLDAPWithoutTLS())(t).Address}
	place := subject.At(l, labtest.Must(l.StartTunnel(options))(t))
	expiry := time.Now().Add(-time.Hour).Truncate(time.Second)
	l.SetCertificate("expired.public.test", l.OriginCA.IssueUntil(expiry, "expired.public.test"))
	l.SetCertificate("misnamed.public.test", l.OriginCA.Issue("other.test"))
	l.SetCertificate("private.corp.test", pki.New("Own\x1b[2J\a CA", false).Issue("private.corp.test"))
	reports := newProber(t, place, subject.Settings{}).finds(
		probed("https://expired.public.test", "target tls-failure", "renew it"),
		probed("https://misnamed.public.test", "target tls-failure", "CN=other.test", "the URL's host"),
		probed("https://private.corp.test", "target tls-failure", `CN=Own\x1b[2J\a CA`, "--probe-ca-path"),
		probed("ldap://private.corp.test", "target tls-failure", "StartTLS", "--probe-ca-path"),
		probed("ldap://dc.corp.test:2389", "", "offers no StartTLS"),
		probed("https://a.corp.test:80", "target tls-failure", "does not speak TLS"),
		probed("https://a.corp.test:636", "target broken", "the target's own log"),
		probed("https://alice:secret@a.corp.test/lab/401?token=secret#secret", "", "GET /lab/401 answered 401", "counts as a working path"),
		probed("http://alice:secret@a.public.test/lab/404?token=secret", "", "GET /lab/404 answered 404", "counts as a working path"),
		probed("https://a.public.test/lab/503?token=secret", "target bad-reply", "the target's own log"),
		probed("https://a.corp.test/lab/moved?token=secret", "", "302 Found, to https://login.corp.test/...", "not followed"),
		probed("https://a.corp.test/lab/moved", "", "302 Found, to https://login.corp.test/next/"),
		probed("https://a.corp.test/lab/endless", "", "answered 200"),
		probed("http://a.corp.test/lab/endless", "", "answered 200"),
		probed("https://oidc.public.test/tenant"+lab.DiscoveryPath, "target bad-reply", "issuer is https://oidc.public.test, not https://oidc.public.test/tenant"),
		probed("https://a.public.test/lab/404"+lab.DiscoveryPath, "target bad-reply", "the issuer's URL"),
		probed("https://a.corp.test"+lab.DiscoveryPath, "target bad-reply", "not a discovery document"),
		probed("https://a.mgmt.test", "customer-proxy proxy-failure", "its own log"),
		probed("a.corp.test:7", "", "asked nothing"),
	)
	if got := reports[0].CertificateExpiry; !got.Equal(expiry) {
		t.Errorf("the expiry is %v, want %v", got, expiry)
	}
	var requests []string
	for _, e := range slices.Concat(l.Journal.Find(lab.Arrival, ""), l.Journal.Find(lab.Proxied, "")) {
		if requests = append(requests, e.Detail); e.Header.Get("Authorization") != "" || strings.Contains(e.String(), "alice") || strings.Contains(e.Detail, "/next") {
			t.Errorf("the probe sent credentials or followed a redirect: %v", e)
		}
	}
	if !slices.Contains(requests, "GET /lab/401?token=secret") || !slices.Contains(requests, "GET /lab/404?token=secret") {
		t.Errorf("the URLs were not fetched as given: %q", requests)
	}

	newProber(t, place, subject.Settings{Proxy: subject.ProxyWrongAuth, Flags: "--dial-timeout=2s"}).finds(
		probed("https://a.public.test", "customer-proxy proxy-407", "offers Basic", "the user and password"),
		probed("https://a.corp.test/lab/hold", "target timeout"),
	)
	newProber(t, place, subject.Settings{NoProxy: "none.test", Flags: "--allow=.test --rule=.shared.test=tunnel-proxy"}).finds(
		probed("https://a.cluster.test", "customer-proxy proxy-failure", "if the proxy cannot, add a.cluster.test to NO_PROXY"),
		probed("https://unresolved.shared.test", "customer-proxy no-such-host", "out of the --rule"),
	)
	newProber(t, place, subject.Settings{Flags: "--disable-resolver"}).finds(probed("https://unresolved.shared.test", "target no-such-host", "cannot be asked without connecting"))
	if dials := l.Journal.Find(lab.AgentDial, "unresolved"); len(dials) > 0 {
		t.Errorf("the probe went round the proxy: %q", dials)
	}
}

func TestProbeTellsOfAFallback(t *testing.T) {
	t.Parallel()
	atOnce(t, []string{labtest.BuiltIn, labtest.EarlyOK}, func(t *testing.T, version string) {
		l, server := labtest.Start(t, serverOf(t, version, lab.HTTPConnect))
		newProber(t, subject.At(l, server), subject.Settings{Flags: "--gateway=" + lab.GatewayAddress}).finds(probed("ldap://dc.corp.test", "", "the gateway did not answer"))
		labtest.Check(t, server.StopAgent())
		for _, r := range newProber(t, subject.At(l, server), subject.Settings{Proxy: subject.ProxyUnset, Fallback: true}).finds(
			probed("ldap://a.shared.test:"+l.DirectPort(lab.LDAP), "", "only by a fallback"),
			probed("http://a.shared.test:"+l.DirectPort(lab.HTTP), "", "only by a fallback"),
		) {
			if !r.Fallback {
				t.Errorf("%s: fallback is not set", r.Target)
			}
		}
	})
}

func TestLogNamesTheProxysSchemes(t *testing.T) {
	t.Parallel()
	l, server := labtest.Start(t, serverOf(t, labtest.BuiltIn, lab.HTTPConnect))
	s := startSidecar(t, subject.At(l, server), "serve --monitor-interval=1s --monitor=http://alice:secret@ntlm.public.test/?secret"+proxyFlags, subject.Settings{})
	s.fails(client.Connect, "ntlm.public.test:443", "")
	s.logs(`"front":"connect"`, `"result":"proxy-407"`, `offers Negotiate, NTLM"`)
	if _, err := s.visit(client.Forward, client.HTTP, "digest.public.test:80"); err == nil {
		t.Error("the request got through")
	}
	s.logs(`"front":"http"`, `"result":"proxy-407"`, `offers Digest"`)
	s.logs(`"msg":"monitor"`, "offers Negotiate, NTLM", "only Basic")
	if log := s.Process.Log(); strings.Contains(log, "secret") {
		t.Errorf("a realm, a password or a query is in the log:\n%s", log)
	}
}
