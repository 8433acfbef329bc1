package front

import (
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/internal/base/pipe"
)

// certify returns a server's config for the names "a" and "public", and a client's that trusts it.
func (w *world) certify() (server, client *tls.Config) {
	public, private, err := ed25519.GenerateKey(nil)
	w.check(err)
	template := &x509.Certificate{DNSNames: []string{"a", "public"}, NotAfter: time.Now().Add(24 * time.Hour)}
	der, err := x509.CreateCertificate(rand.Reader, template, template, public, private)
	w.check(err)
	leaf, err := x509.ParseCertificate(der)
	w.check(err)
	client = &tls.Config{RootCAs: x509.NewCertPool()}
	client.RootCAs.AddCert(leaf)
	return &tls.Config{Certificates: []tls.Certificate{{Certificate: [][]byte{der}, PrivateKey: private}}}, client
}

// connectTLS makes a new client of a TLS listener. Unless secure is set, it speaks in the clear.
func (w *world) connectTLS(secure bool, text string) {
	serverTLS, clientTLS := w.certify()
	var conn *pipe.Conn
	conn, w.client = w.pipe("client")
	w.listener.conns <- tls.Server(conn, serverTLS)
	if clientTLS.ServerName = "a"; secure {
		w.client.Conn = tls.Client(w.client.pipe, clientTLS)
	}
	w.client.send(text)
}

func TestTLSListener(t *testing.T) {
	each(t, map[string][2]string{
		"SOCKS5": {socks("a", 80) + gotGet, socksReply(0)}, "CONNECT": {"CONNECT a:80 HTTP/1.1||" + gotGet, established}, "plain": {get, ""},
	}, func(w *world, r [2]string) {
		w.connectTLS(true, r[0])
		w.dialled(toA).gets(gotGet)
		time.Sleep(time.Minute) // past the handshake's deadlines
		w.far.send(ok)
		w.client.gets(r[1] + ok)
		w.far.send("<close>")
		w.client.gets("<EOF>")
		w.client.send("<close>")
		w.recorded("tunnel ok")
	})
}

func TestTLSListenerRecordsAFailedHandshake(t *testing.T) {
	each(t, map[string][2]string{"in the clear": {get, "client tls-failure"}, "silence": {"", "client timeout"}, "a port check": {"<EOF>", ""}}, func(w *world, r [2]string) {
		w.connectTLS(false, r[0])
		time.Sleep(patience)
		w.client.gets("…<EOF>")
		w.recorded(r[1])
	})
}

func TestATLSClientThatPauses(t *testing.T) {
	type row struct {
		host, way    string
		pause        time.Duration
		want, record string
	}
	each(t, map[string]row{
		"briefly":  {"a", "tunnel a:22", 9 * time.Second, "…x!<EOF>", "tunnel ok"},
		"too long": {"a", "tunnel a:22", 12 * time.Second, "…x<reset>", "tunnel client stalled"},
		"direct":   {"direct", "direct direct:22", time.Hour, "…x!<EOF>", "direct ok"},
	}, func(w *world, r row) {
		w.connectTLS(true, socks(r.host, 22))
		w.dialled(r.way).send(strings.Repeat("x", 300000) + "!<close>")
		time.Sleep(r.pause)
		w.client.gets(r.want)
		w.client.send("<close>")
		w.recorded(r.record)
	})
}

func TestHTTPSURLs(t *testing.T) {
	type row struct{ host, way, record string }
	each(t, map[string]row{
		"tunnel": {"a", "tunnel a:443", "tunnel ok"}, "proxy": {"public", viaProxy, "tunnel-proxy ok"}, "a wrong name": {"b", "tunnel b:443", "tunnel target tls-failure"},
	}, func(w *world, r row) {
		var originTLS *tls.Config
		originTLS, w.policy.OriginTLS = w.certify()
		originTLS.NextProtos, w.policy.OriginTLS.NextProtos = []string{"h2", "http/1.1"}, []string{"h2"}
		request := "GET https://" + r.host + "/ HTTP/1.1|Host: a|User-Agent: curl||"
		w.connect(request)
		if w.dialled(r.way); r.way == viaProxy {
			w.far.gets("CONNECT public:443 HTTP/1.1|…User-Agent: curl|…")
			w.far.send("HTTP/1.1 200 OK||")
		}
		origin := tls.Server(w.far.pipe, originTLS)
		w.check(origin.SetReadDeadline(time.Now().Add(time.Second)))
		if w.far.Conn = origin; origin.Handshake() != nil {
			w.client.gets("HTTP/1.1 502 target: tls failure|…<EOF>")
			w.recorded(r.record)
			return
		}
		for range 2 {
			w.far.gets("GET / HTTP/1.1|Host: " + r.host + "|User-Agent: curl||")
			w.far.send(ok)
			w.client.gets(ok)
			w.recorded(r.record)
			w.client.send(request)
		}
	})
}
