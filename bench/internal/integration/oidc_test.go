package integration

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/pki"
)

func serveTLS(t *testing.T, config *tls.Config, handler http.HandlerFunc) string {
	server := httptest.NewUnstartedServer(handler)
	server.TLS, server.Config.ErrorLog = config, log.New(io.Discard, "", 0)
	server.StartTLS()
	t.Cleanup(server.Close)
	return server.URL
}

func TestTheProbePassesWhenALoginCould(t *testing.T) {
	t.Parallel()
	dir, ca := t.TempDir(), pki.New("root", false)
	labtest.Check(t, os.WriteFile(dir+"/ca.crt", ca.PEM, 0o600))
	labtest.Check(t, os.WriteFile(dir+"/credentials", []byte("alice:proxy-secret"), 0o600))
	with := func(pair pki.Pair) *tls.Config { return &tls.Config{Certificates: []tls.Certificate{pair.TLS}} }
	endpoints := func(w http.ResponseWriter, r *http.Request) {
		switch {
		case r.Header.Get("Authorization") != "":
			t.Error("the probe sent credentials")
		case r.URL.Path == "/keys":
			fmt.Fprint(w, `{"keys":[]}`)
		case r.URL.Path == "/down":
			w.WriteHeader(http.StatusServiceUnavailable)
		default:
			w.WriteHeader(http.StatusMethodNotAllowed)
		}
	}
	soon, past := time.Now().Add(48*time.Hour).Truncate(time.Second), time.Now().Add(-time.Hour)
	good, denied := serveTLS(t, with(ca.Issue("127.0.0.1")), endpoints), serveTLS(t, with(ca.Issue("127.0.0.1")), endpoints)
	expiring := serveTLS(t, with(ca.IssueBelow(soon, "127.0.0.1")), endpoints)
	expired := serveTLS(t, with(ca.IssueBelow(past, "127.0.0.1")), endpoints)
	mutual := with(ca.Issue("127.0.0.1"))
	mutual.ClientAuth = tls.RequireAnyClientCert
	provider := serveTLS(t, with(ca.Issue("127.0.0.1")), func(w http.ResponseWriter, r *http.Request) {
		name := strings.Split(r.URL.Path, "/")[1]
		issuer, keys, token := "https://"+r.Host+"/"+name, good+"/keys", good+"/token"
		switch name {
		case "moved", "loop":
			if name == "loop" || !strings.HasSuffix(r.URL.Path, "/here") {
				http.Redirect(w, r, "/"+name+"/here", http.StatusFound)
				return
			}
		case "common":
			issuer = "https://" + r.Host + "/{tenantid}/v2.0"
		case "wrong":
			issuer += "/realms/right"
		case "echo":
			issuer += "/proxy-secret"
		case "keys-denied":
			keys = denied + "/keys"
		case "keys-missing":
			keys = good + "/missing"
		case "token-denied":
			token = denied + "/token"
		case "token-down":
			token = good + "/down"
		case "expiring":
			token = expiring + "/token"
		}
		fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":%q,"token_endpoint":%q,"authorization_endpoint":%q}`, issuer, keys, token, denied)
	})
	at := func(name string) string { return provider + "/" + name + lab.DiscoveryPath }
	deniedHost := strings.TrimPrefix(denied, "https://")
	reports := prober{t, []string{
		labtest.Kegress(t), "explain", "--probe", "--konnectivity-mode=none", "--direct-deny=", "--probe-ca-path=" + dir + "/ca.crt",
		"--proxy-credentials-file=" + dir + "/credentials", "--rule=" + deniedHost + "=deny",
	}, []string{"A=b"}}.finds(
		probed(at("expiring"), ""),
		probed(expiring, ""),
		probed(at("plain"), "", "GET /keys answered 200", "GET /token answered 405"),
		probed(at("moved"), "", "GET /moved/here answered 200", "GET /keys answered 200"),
		probed(at("common"), "", "one tenant's URL"),
		probed(at("loop"), "target bad-reply", "redirects more than 10 times"),
		probed(at("wrong"), "target bad-reply", "issuer is "+provider+"/wrong/realms/right"),
		probed(at("echo"), "target bad-reply", "issuer is "+provider+"/..."),
		probed(at("keys-denied"), "kegress denied", "the jwks_uri is at "+deniedHost),
		probed(at("token-denied"), "kegress denied", "the token_endpoint is at "+deniedHost),
		probed(at("keys-missing"), "target bad-reply", "in place of a set of keys"),
		probed(at("token-down"), "target bad-reply", "token_endpoint", "503"),
		probed(expired, "target tls-failure", "CN=intermediate expired on"),
		probed(serveTLS(t, mutual, endpoints), "target tls-failure", "a client certificate"),
	)
	for _, r := range reports[:2] {
		if !r.CertificateExpiry.Equal(soon) {
			t.Errorf("%s expires on %v, and its intermediate on %v", r.Target, r.CertificateExpiry, soon)
		}
	}
}
