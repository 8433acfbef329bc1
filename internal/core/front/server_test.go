package front

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/internal/base/socks5"
	"github.com/kegress/kegress/internal/core/route"
)

const established = "HTTP/1.1 200 Connection established||"

func socks(host string, port uint16) string {
	return "\x05\x01\x00\x05\x01\x00\x03" + string([]byte{byte(len(host))}) + host + string([]byte{byte(port >> 8), byte(port)})
}

func socksReply(code socks5.Code) string { return "\x05\x00" + string(socks5.Reply(code)) }

func TestStreamsTakeTheirWay(t *testing.T) {
	const (
		toProxy = "CONNECT public:443 HTTP/1.1|Host: public:443|"
		login   = "Proxy-Authorization: Basic Ym9iOnNlY3JldA==||"
	)
	type row struct{ request, way, connect, answer, route string }
	each(t, map[string]row{
		"SOCKS5":          {socks("a", 443), "tunnel a:443", "", socksReply(0), "tunnel"},
		"SOCKS5, LDAP":    {socks("public", 389), "tunnel public:389", "", socksReply(0), "tunnel"},
		"SOCKS5, direct":  {socks("direct", 22), "direct direct:22", "", socksReply(0), "direct"},
		"SOCKS5, proxy":   {socks("public", 443), viaProxy, toProxy + "Via: 1.1 kegress-test|User-Agent: kegress|" + login, socksReply(0), "tunnel-proxy"},
		"CONNECT":         {"|CONNECT A.:443 HTTP/1.0||", "tunnel a:443", "", established, "tunnel"},
		"CONNECT, fields": {toProxy + "User-Agent: curl|Via: 1.1 x|Cookie: secret||", viaProxy, toProxy + "User-Agent: curl|Via: 1.1 x|Via: 1.1 kegress-test|" + login, established, "tunnel-proxy"},
		"CONNECT, a CR":   {toProxy + "User-Agent: a\rb|Via: a\rb||", viaProxy, toProxy + "Via: 1.1 kegress-test|User-Agent: kegress|" + login, established, "tunnel-proxy"},
	}, func(w *world, r row) {
		w.connect("")
		for _, b := range []byte(r.request) {
			w.client.send(string([]byte{b}))
		}
		w.client.send("early")
		if w.dialled(r.way); r.connect != "" {
			w.far.gets(r.connect)
			w.far.send("HTTP/1.1 200 OK||")
		}
		time.Sleep(time.Hour)
		w.far.gets("early")
		if list := w.server.Records(); len(list) != 1 || list[0].Sent != 5 || w.open() != 1 {
			w.Errorf("in progress: %+v, and the gauge is at %v", list, w.open())
		}
		w.far.send("bye<close>")
		w.client.gets(r.answer + "bye<EOF>")
		w.client.send("<close>")
		w.recorded(r.route + " ok")
	})
}

func TestHandshakesThatFail(t *testing.T) {
	long := "X: " + strings.Repeat("x", maxHead) + "||"
	type row struct{ request, want, record string }
	each(t, map[string]row{
		"SOCKS5, denied":     {socks("denied", 22), socksReply(socks5.NotAllowed), "deny kegress denied"},
		"SOCKS5, no agent":   {socks("a", 22), socksReply(socks5.NetworkUnreachable), "tunnel konnectivity no-agent"},
		"SOCKS5, a bad name": {socks("a\r\nb", 22), socksReply(socks5.GeneralFailure), "client bad-request"},
		"SOCKS5, BIND":       {"\x05\x01\x00\x05\x02\x00\x01\x0a\x00\x00\x01\x00\x16", socksReply(socks5.CommandNotSupported), "client bad-request"},
		"SOCKS5, a password": {"\x05\x01\x02", "\x05\xff", "client bad-request"},
		"SOCKS5, slow":       {"\x05\x01\x00\x05", socksReply(socks5.TTLExpired), "client timeout"},
		"SOCKS4":             {"\x04\x01", "HTTP/1.1 400 …", "client bad-request"},
		"CONNECT, denied":    {"CONNECT denied:443 HTTP/1.1||", "HTTP/1.1 403 kegress: denied|…", "deny kegress denied"},
		"CONNECT, no agent":  {"CONNECT public:443 HTTP/1.1||", "HTTP/1.1 503 konnectivity: no agent|…", "tunnel-proxy konnectivity no-agent"},
		"CONNECT, a login":   {"CONNECT u:secret@a:443 HTTP/1.1||", "HTTP/1.1 400 …", "client bad-request"},
		"CONNECT, a loop":    {"CONNECT a:443 HTTP/1.1|Via: 1.1 x, 1.1 kegress-test||", "HTTP/1.1 508 …", "kegress loop"},
		"CONNECT, long":      {"CONNECT a:443 HTTP/1.1|" + long, "HTTP/1.1 431 …", "client header-too-large"},
		"CONNECT, slow":      {"CONNECT a:443 HTTP/1.1|", "HTTP/1.1 408 …", "client timeout"},
		"plain, denied":      {"GET http://denied/ HTTP/1.1|Host: a||", "HTTP/1.1 403 …", "deny kegress denied"},
		"plain, no agent":    {head, "HTTP/1.1 503 …close||", "tunnel konnectivity no-agent"},
		"plain, a loop":      {post + "Via: 1.1 kegress-test||", "HTTP/1.1 508 …", "kegress loop"},
		"plain, long":        {post + long, "HTTP/1.1 431 …", "client header-too-large"},
		"plain, slow":        {post, "HTTP/1.1 408 …", "client timeout"},
		"plain, cut":         {post + "<EOF>", "HTTP/1.1 …", "client canceled"},
		"only empty lines":   {strings.Repeat("|", maxHead), "HTTP/1.1 431 …", "client header-too-large"},
		"silence":            {"", "", ""},
	}, func(w *world, r row) {
		w.fail("tunnel", errNoAgent)
		w.connect(r.request)
		time.Sleep(patience)
		w.client.gets(r.want + "<EOF>")
		w.dialled("")
		w.recorded(r.record)
	})
}

func TestADialThatHangs(t *testing.T) {
	for _, request := range []string{socks("a", 22), "CONNECT a:22 HTTP/1.1||", get} {
		each(t, map[string][2]string{
			"times out":         {"", "tunnel target timeout"},
			"outlasts a FIN":    {"<EOF>", "tunnel target timeout"},
			"ends with a close": {"<close>", "tunnel client canceled"},
			"ends with a reset": {"<reset>", "tunnel client canceled"},
		}, func(w *world, r [2]string) {
			w.fail("tunnel", errHang)
			w.connect(request).send(r[0])
			time.Sleep(15 * time.Second)
			w.recorded(r[1])
		})
	}
}

func TestSniffing(t *testing.T) {
	const bind = "\x30\x0c\x02\x01\x01\x60"
	type row struct {
		port             uint16
		first, way, want string
	}
	each(t, map[string]row{
		"HTTP":            {81, gotGet, viaProxy, "GET http://public:81/ …"},
		"LDAP":            {81, bind, "tunnel public:81", bind},
		"silence":         {81, "", "tunnel public:81", ""},
		"LDAP on port 80": {80, bind, "tunnel public:80", bind},
		"SSH on port 80":  {80, "SSH-2.0-x|", viaProxy, "CONNECT public:80 …"},
	}, func(w *world, r row) {
		w.configure(func(c *route.Config) { c.Sniff = true })
		w.connect(socks("public", r.port)).gets(socksReply(0))
		w.client.send(r.first)
		time.Sleep(time.Second)
		w.dialled(r.way).gets(r.want)
	})
}

func TestTheLimitOnConnections(t *testing.T) {
	inWorld(t, func(w *world) {
		var last *end
		for range maxConnections {
			last = w.connect("")
		}
		w.connect(socks("a", 22)).gets(socksReply(socks5.GeneralFailure) + "<EOF>")
		w.connect("CONNECT a:22 HTTP/1.1||").gets("HTTP/1.1 503 kegress: overloaded|…<EOF>")
		w.connect(get).gets("HTTP/1.1 503 kegress: overloaded|…<EOF>")
		w.recorded("kegress overloaded", "kegress overloaded", "kegress overloaded")
		time.Sleep(time.Second)
		for range 256 {
			w.connect("")
		}
		w.client.gets("")
		w.connect(get).gets("") // until one of those has had its second
		time.Sleep(time.Second)
		w.client.gets("HTTP/1.1 503 kegress: overloaded|…<EOF>")
		w.recorded("kegress overloaded")
		w.dialled("")
		last.send("<close>")
		w.connect("")
		w.exchange(toA)
	})
}

func TestServeOutlastsALackOfDescriptors(t *testing.T) {
	inWorld(t, func(w *world) {
		w.listener.conns <- nil
		w.connect("")
		time.Sleep(time.Second)
		w.exchange(toA)
	})
}

func TestShutdown(t *testing.T) {
	shutDown := func(w *world) <-chan error {
		done := make(chan error, 1)
		go func() {
			ctx, cancel := context.WithTimeout(w.Context(), 5*time.Second)
			defer cancel()
			done <- w.server.Shutdown(ctx)
		}()
		time.Sleep(time.Second)
		return done
	}
	t.Run("drains", func(t *testing.T) {
		inWorld(t, func(w *world) {
			idle := w.connect("")
			w.exchange(toA)
			uploader := w.connect(post + "Content-Length: 2||h")
			upload := w.dialled(toA)
			upload.send(ok)
			w.connect(get)
			done := shutDown(w)
			idle.gets("<EOF>")
			uploader.send("i")
			upload.gets("…||hi<EOF>")
			w.dialled(toA).send(ok)
			w.client.gets(closing + "Content-Length: 2||ok<EOF>")
			w.check(<-done)
			w.recorded("tunnel ok", "tunnel ok")
			w.check(w.server.Serve(newListener()))
		})
	})
	each(t, map[string][2]string{
		"a stream": {socks("a", 80), ""}, "a request": {get, ""}, "a reply": {get, status + "|half"}, "an upload": {post + chunked, ""},
		"an upload behind a reply": {post + "Content-Length: 1000000||" + strings.Repeat("x", 1000000), ok},
	}, func(w *world, r [2]string) {
		w.connect(r[0])
		w.dialled(toA).send(r[1])
		if err := <-shutDown(w); !errors.Is(err, context.DeadlineExceeded) || w.server.Len() != 0 {
			w.Errorf("got %v, with %d sessions left", err, w.server.Len())
		}
		w.client.gets("…<reset>")
		w.recorded("tunnel kegress canceled")
	})
}
