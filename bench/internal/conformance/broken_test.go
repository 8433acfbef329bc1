package conformance

import (
	"bytes"
	"io"
	"log"
	"net"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/subject"
)

func TestMain(m *testing.M) {
	if len(os.Args) > 2 && os.Args[1] == closerRole {
		acceptAndClose(os.Args[2])
	}
	labtest.Main(m)
}

// closerRole, with a port, makes the test binary a proxy that only accepts and closes.
const closerRole = "accept-and-close"

func acceptAndClose(port string) {
	listener, err := net.Listen("tcp", "127.0.0.1:"+port)
	for err == nil {
		var conn net.Conn
		if conn, err = listener.Accept(); err == nil {
			_ = conn.Close()
		}
	}
	log.Fatal(err)
}

// It poses as kegress, with every placeholder, so that no case is unsupported.
func TestProxyThatOnlyClosesPassesNothing(t *testing.T) {
	t.Parallel()
	closer := labtest.Must(subject.Kegress(labtest.Must(os.Executable())(t)))(t)
	words := closer.Commands[0].Words
	closer.Commands[0].Words = slices.Insert(words, slices.Index(words, "serve"), closerRole, "{port}")
	var skip *regexp.Regexp
	if testing.Short() {
		skip = regexp.MustCompile("^(fleet|gateway)/") // each starts a fleet
	}
	run := labtest.Must((&Runner{Subject: closer, Mode: lab.HTTPConnect}).Run(t.Context(), Cases(nil, skip)))(t)
	for _, r := range run.Results {
		// Only a system without Linux's means skips a case.
		if r.Status != Failed && r.Status != Skipped || strings.HasSuffix(r.Expected, " to start") {
			t.Errorf("%s %s: expected %s, observed %s", r.ID, r.Status, r.Expected, r.Observed)
		}
	}
}

func TestCasesAreWellFormed(t *testing.T) {
	id, seen := regexp.MustCompile(`^(routing|noproxy|dns|ldap|socks5|connect|forward|upstream|cloud|faults|fleet|lifecycle|gateway)/[a-z0-9.-]+$`), map[string]bool{}
	for _, c := range Cases(nil, nil) {
		if seen[c.ID] || !id.MatchString(c.ID) || !strings.HasSuffix(c.Reason, ".") || c.Level == Standard && !strings.Contains(c.Reason, "RFC") {
			t.Errorf("%s is repeated, misnamed or without a reason", c.ID)
		}
		seen[c.ID] = true
	}
	if len(seen) < 100 {
		t.Errorf("only %d cases", len(seen))
	}
}

// Each proxy here is kegress with one fault, and must fail just the cases about that fault.
func TestSuiteCatchesBrokenProxies(t *testing.T) {
	t.Parallel()
	l, tunnel := labtest.Start(t, lab.TunnelOptions{Mode: lab.HTTPConnect})
	place := subject.At(l, tunnel)
	kegress := labtest.Must(subject.Kegress(labtest.Kegress(t)))(t)
	kegress.Kegress = false // to be judged as any other proxy is

	misconfigured := func(flags ...string) subject.Subject {
		s := kegress
		s.Commands = []subject.Command{{Words: slices.Concat(kegress.Commands[0].Words, flags), Fronts: client.Fronts}}
		return s
	}
	forgetful := misconfigured()
	words := forgetful.Commands[0].Words
	words[slices.Index(words, "--no-proxy={no_proxy}")] = "--no-proxy=127.77.0.0/16"
	forgetful.Commands[0].Words = slices.Insert(words, 0, "IGNORED={no_proxy}")

	sound := labtest.Must(kegress.Start(place, subject.Settings{}))(t)
	defer sound.Stop()
	shimmed := func(first func([]byte) []byte, limit int64) subject.Subject {
		return subject.Subject{Address: shim(t, sound.Endpoints[client.Connect].Address, first, limit), Fronts: client.Fronts}
	}

	for _, broken := range []struct {
		name    string
		subject subject.Subject
		// Most cases reach their origin by a data-plane name that NO_PROXY
		// lists, so the two faults in that path are judged within a few groups.
		groups, want string
	}{
		{"has no fault", shimmed(bytes.Clone, 1<<40), "", ""},
		{"proxies LDAP", misconfigured("--ldap-ports=", "--https-ports=default,389,636,3268,3269,1389"), "",
			"ldap/catalog-socks5 ldap/catalog-tls-socks5 ldap/plain-socks5 ldap/starttls-socks5 ldap/tls-socks5 ldap/unusual-port"},
		{"ignores names in NO_PROXY", forgetful, "^(routing|noproxy|ldap|upstream|cloud)/",
			"noproxy/case noproxy/domain noproxy/domain-children noproxy/international noproxy/leading-dot noproxy/padding noproxy/port noproxy/star noproxy/star-dot " +
				"routing/bypassed-connect routing/bypassed-http routing/bypassed-socks5"},
		{"resolves locally", misconfigured("--resolve-from-guest-cluster-dns=false"), "^(ldap/|dns/(data|split|management|service-(short|svc|full)))",
			"dns/data-plane-name-connect dns/data-plane-name-http dns/data-plane-name-socks5 dns/management-name dns/split-horizon"},
		{"drops early bytes", shimmed(dropEarlyBytes, 1<<40), "", "connect/early-bytes socks5/early-bytes"},
		{"truncates", shimmed(bytes.Clone, 1<<20), "", "connect/download forward/download socks5/download"},
	} {
		t.Run(broken.name, func(t *testing.T) {
			cases := slices.DeleteFunc(Cases(regexp.MustCompile(broken.groups), nil), func(c Case) bool { return c.Level == Choice || c.sharing != shared })
			run := labtest.Must((&Runner{Subject: broken.subject, Mode: place.Mode, Place: place}).Run(t.Context(), cases))(t)
			var caught []string
			for _, r := range run.Results {
				if r.Status == Failed {
					caught = append(caught, r.ID)
					t.Logf("%s: expected %s, observed %.200s", r.ID, r.Expected, r.Observed)
				}
			}
			if slices.Sort(caught); strings.Join(caught, " ") != broken.want || run.Count(Passed) == 0 {
				t.Errorf("caught by %s\nwant      %s\n%d passed", strings.Join(caught, " "), broken.want, run.Count(Passed))
			}
		})
	}
}

// dropEarlyBytes cuts a client's first write off behind its handshake.
func dropEarlyBytes(first []byte) []byte {
	if head, _, ok := bytes.Cut(first, []byte("\r\n\r\n")); ok && bytes.HasPrefix(first, []byte("CONNECT")) {
		return first[:len(head)+4]
	}
	if bytes.HasPrefix(first, []byte(client.SOCKSGreeting+"\x05\x01\x00\x03")) {
		return first[:3+5+int(first[7])+2]
	}
	return first
}

// shim stands before a proxy. It edits each client's first write, and delivers at most limit bytes.
func shim(t *testing.T, proxy string, first func([]byte) []byte, limit int64) string {
	listener := labtest.Must(net.Listen("tcp", "127.0.0.1:0"))(t)
	t.Cleanup(func() { _ = listener.Close() })
	go func() {
		for {
			near, err := listener.Accept()
			if err != nil {
				return
			}
			go func() {
				defer near.Close()
				far, err := net.Dial("tcp", proxy)
				if err != nil {
					return
				}
				go func() {
					defer far.Close()
					buf := make([]byte, 4096)
					n, _ := near.Read(buf)
					_, _ = io.Copy(far, io.MultiReader(bytes.NewReader(first(buf[:n])), near))
				}()
				_, _ = io.CopyN(near, far, limit)
			}()
		}
	}()
	return listener.Addr().String()
}
