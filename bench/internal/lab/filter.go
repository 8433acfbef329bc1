package lab

import (
	"bufio"
	"crypto/tls"
	"fmt"
	"io"
	"net"
	"net/http"
	"time"

	"github.com/kegress/kegress/bench/internal/pki"
)

// InspectionCA is the name of the CA, trusted by nobody, with which the proxy intercepts TLS.
const InspectionCA = "Lab Inspection CA"

// proxyRefusals answer any request for a host whose first label is the key.
var proxyRefusals = map[string]struct {
	status int
	header http.Header
}{
	"ntlm":        {http.StatusProxyAuthRequired, http.Header{"Proxy-Authenticate": {"Negotiate", "NTLM"}}},
	"digest":      {http.StatusProxyAuthRequired, http.Header{"Proxy-Authenticate": {`Digest realm="secret, realm", nonce="secret", qop="auth"`}}},
	"unresolved":  {http.StatusServiceUnavailable, http.Header{"X-Squid-Error": {"ERR_DNS_FAIL 0"}}},
	"unforwarded": {http.StatusInternalServerError, http.Header{"X-Squid-Error": {"ERR_CANNOT_FORWARD 0"}}},
}

// filters take the target's place after the 200, for a host whose first label is the key.
var filters = map[string]func(l *Lab, conn net.Conn, host string){
	"filtered": func(_ *Lab, conn net.Conn, _ string) {
		_, _ = conn.Read(make([]byte, 4096)) // it judges by the ClientHello
	},
	"intercepted": func(_ *Lab, conn net.Conn, host string) {
		intercept(conn, pki.New(InspectionCA, false).Issue(host), "200 OK")
	},
	"blocked": func(l *Lab, conn net.Conn, host string) {
		intercept(conn, l.OriginCA.Issue(host), "403 Forbidden")
	},
	"blocked-ok": func(l *Lab, conn net.Conn, host string) {
		intercept(conn, l.OriginCA.Issue(host), "200 OK")
	},
	"blocked-squid": func(l *Lab, conn net.Conn, host string) {
		intercept(conn, l.OriginCA.Issue(host), "403 Forbidden\r\nX-Squid-Error: ERR_ACCESS_DENIED 0")
	},
}

func (l *Lab) filter(w http.ResponseWriter, host string, serve func(*Lab, net.Conn, string)) {
	conn, _, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(time.Minute))
	if _, err := io.WriteString(conn, "HTTP/1.1 200 Connection established\r\n\r\n"); err == nil {
		serve(l, conn, host)
	}
}

// intercept answers one request with a block page.
func intercept(conn net.Conn, pair pki.Pair, status string) {
	const page = "<html>This site is blocked.</html>"
	secured := tls.Server(conn, &tls.Config{Certificates: []tls.Certificate{pair.TLS}})
	if _, err := http.ReadRequest(bufio.NewReader(io.LimitReader(secured, 64<<10))); err == nil {
		fmt.Fprintf(secured, "HTTP/1.1 %s\r\nContent-Type: text/html\r\nContent-Length: %d\r\n\r\n%s", status, len(page), page)
	}
}
