package lab

import (
	"context"
	"encoding/base64"
	"io"
	"log"
	"maps"
	"net"
	"net/http"
	"net/http/httputil"
	"strings"
	"sync/atomic"
)

// The customer's proxy in the data plane, at any of its addresses.
const (
	ProxyHost     = "proxy." + CorpZone
	ProxyPort     = "3128"
	ProxyTLSPort  = "3129"
	ProxyAuthPort = "3130" // wants ProxyUser and the password
	ProxyUser     = `corp\alice`
	ProxyPassword = "p@ss:w/rd#?% ü"
)

// Proxy is a corporate proxy. Like Squid, it refuses CONNECT to HTTP's ports
// and keeps the connection open after a refusal. For the faults that Squid
// cannot be made to show, see proxyScripts and proxyRefusals, and filters.
type Proxy struct {
	*Server
	// Password is what ProxyAuthPort accepts.
	Password atomic.Pointer[string]
	// Direct is the same proxy as the management network reaches it.
	Direct *Server

	secure, withAuth *Server
}

// proxyScripts are CONNECT replies for a host whose first label is the key.
// After one with a 2xx status the tunnel opens.
var proxyScripts = map[string]string{
	"created": "HTTP/1.1 201 Created\r\n\r\n",
	"framed":  "HTTP/1.1 200 OK\r\nContent-Length: 5\r\nTransfer-Encoding: chunked\r\n\r\n",
	"old":     "HTTP/1.0 200 Connection established\nProxy-Agent: old\n\n",
	"interim": "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 200 OK\r\n\r\n",
	"garbage": "SSH-2.0-lab\r\n",
	"mute":    "",
	"endless": "HTTP/1.1 403 Forbidden\r\n",
}

func (l *Lab) startProxies() (err error) {
	l.Proxy, l.MgmtProxy = new(Proxy), new(Proxy)
	l.Proxy.Password.Store(new(ProxyPassword))
	start := func(into **Server, serve func(net.Listener)) {
		if err == nil {
			*into, err = l.listen("", serve)
		}
	}
	open := eachRequest(l.proxyHandler(ViaTunnelProxy, nil))
	start(&l.Proxy.Server, open)
	start(&l.Proxy.secure, l.withTLS(open))
	start(&l.Proxy.withAuth, eachRequest(l.proxyHandler(ViaTunnelProxy, &l.Proxy.Password)))
	start(&l.Proxy.Direct, eachRequest(l.proxyHandler(ViaDirectProxy, nil)))
	start(&l.MgmtProxy.Server, eachRequest(l.proxyHandler(ViaMgmtProxy, nil)))
	return err
}

func (l *Lab) proxyHandler(way Way, password *atomic.Pointer[string]) http.HandlerFunc {
	dial := func(ctx context.Context, _, address string) (net.Conn, error) {
		host, port, _ := net.SplitHostPort(address)
		if inZone(host, MissingZone, ClusterZone, MgmtZone) {
			return nil, &net.DNSError{Name: host, Err: "no such host", IsNotFound: true}
		}
		origin, ok := l.origins[way][l.byPort[port]]
		if !ok {
			origin = l.refused
		}
		return new(net.Dialer).DialContext(ctx, "tcp", origin)
	}
	transport := &http.Transport{DialContext: dial, DisableCompression: true, MaxIdleConnsPerHost: 64}
	l.OnClose(transport.CloseIdleConnections)
	forward := &httputil.ReverseProxy{Rewrite: func(*httputil.ProxyRequest) {}, Transport: transport, ErrorLog: log.New(io.Discard, "", 0)}
	return func(w http.ResponseWriter, r *http.Request) {
		l.Journal.add(Event{Kind: Proxied, Subject: r.RequestURI, Way: way, Detail: r.Method, Header: r.Header.Clone()})
		label, _, _ := strings.Cut(r.Host, ".")
		refusal, refused := proxyRefusals[label]
		switch service := l.byPort[r.URL.Port()]; {
		case password != nil && r.Header.Get("Proxy-Authorization") != "Basic "+base64.StdEncoding.EncodeToString([]byte(ProxyUser+":"+*password.Load())):
			w.Header().Set("Proxy-Authenticate", `Basic realm="lab"`)
			http.Error(w, "who are you?", http.StatusProxyAuthRequired)
		case refused:
			maps.Copy(w.Header(), refusal.header)
			w.WriteHeader(refusal.status)
		case r.Method == http.MethodConnect && filters[label] != nil:
			l.filter(w, r.URL.Hostname(), filters[label])
		case label == "forbidden" || r.Method == http.MethodConnect && service == HTTP:
			w.Header().Set("X-Squid-Error", "ERR_ACCESS_DENIED 0")
			http.Error(w, "not here", http.StatusForbidden)
		case r.Method != http.MethodConnect:
			forward.ServeHTTP(w, r)
		default:
			far, err := dial(r.Context(), "tcp", r.Host)
			if err != nil {
				http.Error(w, err.Error(), http.StatusServiceUnavailable)
				return
			}
			defer far.Close()
			serveConnect(w, far, label, service)
		}
	}
}

func serveConnect(w http.ResponseWriter, far net.Conn, label string, service Service) {
	conn, in, err := http.NewResponseController(w).Hijack()
	if err != nil {
		return
	}
	defer conn.Close()
	reply, scripted := proxyScripts[label]
	if !scripted {
		reply = "HTTP/1.1 200 Connection established\r\n\r\n"
	}
	if service == Greeter { // its greeting leaves in one write with the reply
		greeting := make([]byte, len(Greeting))
		_, _ = io.ReadFull(far, greeting)
		reply += string(greeting)
	}
	_, err = io.WriteString(conn, reply)
	for i := 0; label == "endless" && err == nil && i < 1<<16; i++ {
		_, err = io.WriteString(conn, "Filler: "+strings.Repeat("x", 1000)+"\r\n")
	}
	join(conn, far, in.Reader)
}
