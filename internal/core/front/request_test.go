package front

import (
	"strings"
	"testing"
)

const (
	get     = "GET http://a/ HTTP/1.1|Host: a||"
	gotGet  = "GET / HTTP/1.1|Host: a||"
	post    = "POST http://a/ HTTP/1.1|Host: a|"
	gotPost = "POST / HTTP/1.1|Host: a|"
	chunked = "Transfer-Encoding: chunked||"
	ok      = "HTTP/1.1 200 OK|Content-Length: 2||ok"
	toA     = "tunnel a:80"
)

func TestRequestsArePassedOn(t *testing.T) {
	type row struct{ request, way, want string }
	each(t, map[string]row{
		"double slash":         {"GET http://a//x%2fy%7E/%41?%zz HTTP/1.1|Host: a||", toA, "GET //x%2fy%7E/%41?%zz HTTP/1.1|Host: a||"},
		"double slash, proxy":  {"GET http://public//x%2fy HTTP/1.1|Host: a||", viaProxy, "GET http://public//x%2fy HTTP/1.1|Host: public|" + proxyFields + "|"},
		"only a query":         {"GET http://a?x=/y HTTP/1.1|Host: a||", toA, "GET /?x=/y HTTP/1.1|Host: a||"},
		"no path":              {"GET HTTP://A. HTTP/1.1|Host: a||", toA, "GET / HTTP/1.1|Host: A.||"},
		"port 80, proxy":       {"GET http://public:80/ HTTP/1.1|Host: public||", viaProxy, "GET http://public:80/ HTTP/1.1|Host: public:80|" + proxyFields + "|"},
		"IPv6, proxy":          {"GET http://[2001:DB8::80]/ HTTP/1.1|Host: x||", viaProxy, "GET http://[2001:db8::80]/ HTTP/1.1|Host: [2001:db8::80]|" + proxyFields + "|"},
		"credentials in a URL": {"GET http://u:secret@a/ HTTP/1.1|Host: a||", toA, gotGet},
		"direct":               {"GET http://direct:81/ HTTP/1.1|Host: a||", "direct direct:81", "GET / HTTP/1.1|Host: direct:81||"},
		"the whole server":     {"OPTIONS http://a HTTP/1.1|Host: a||", toA, "OPTIONS * HTTP/1.1|Host: a||"},
		"the same, proxy":      {"OPTIONS http://public HTTP/1.1|Host: a||", viaProxy, "OPTIONS http://public HTTP/1.1|Host: public|" + proxyFields + "|"},
		"Max-Forwards":         {"TRACE http://a/ HTTP/1.1|Host: a|Max-Forwards: 1||", toA, "TRACE / HTTP/1.1|Host: a|Max-Forwards: 0||"},
		"Max-Forwards, GET":    {"GET http://a/ HTTP/1.1|Host: a|Max-Forwards: 0||", toA, "GET / HTTP/1.1|Host: a|Max-Forwards: 0||"},
		"bare line feeds":      {"|\nGET http://a/ HTTP/1.1\nHost: a\n\n", toA, gotGet},
		"a folded field":       {post + "X: 1| Content-Length: 5||", toA, gotPost + "X: 1 Content-Length: 5||"},
		"HTTP/1.2":             {"GET http://a/ HTTP/1.2|Host: a||", toA, gotGet},
		"Pragma":               {post + "Pragma: no-cache||", toA, gotPost + "Pragma: no-cache||"},
		"hop-by-hop fields":    {post + "Connection: close, x-hop|X-Hop: 1|Proxy-Authorization: secret|Upgrade: x|TE: gzip, trailers||", toA, gotPost + "Connection: TE|Te: trailers||"},
		"curl --http2":         {post + "Proxy-Connection: Keep-Alive|Connection: Upgrade, HTTP2-Settings|Upgrade: h2c|HTTP2-Settings: AAMAAABk||", toA, gotPost + "Connection: Upgrade, HTTP2-Settings|Http2-Settings: AAMAAABk|Upgrade: h2c||"},
		"h2c, not asked for":   {post + "Upgrade: h2c|HTTP2-Settings: AAMAAABk||", toA, gotPost + "|"},
		"curl --tr-encoding":   {post + "Connection: TE|TE: gzip|Proxy-Connection: Keep-Alive||", toA, gotPost + "|"},
		"Python and Node":      {post + "Accept-Encoding: identity|Connection: keep-alive|Keep-Alive: timeout=5||", toA, gotPost + "Accept-Encoding: identity||"},
		"Java":                 {"GET http://a/ HTTP/1.1|Content-Length: 0|Host: a|Proxy-Connection: keep-alive||", toA, "GET / HTTP/1.1|Host: a|Content-Length: 0||"},
		"an upgrade, and TE":   {post + "Connection: TE|Connection: upgrade|TE: trailers|Upgrade: websocket||", toA, gotPost + "Connection: TE, Upgrade|Te: trailers|Upgrade: websocket||"},
		"HTTP/1.0":             {"GET http://a/ HTTP/1.0|Connection: Upgrade|Upgrade: x|Expect: 100-continue||", toA, gotGet},
		"Connection: length":   {post + "Connection: Content-Length, Host|Content-Length: 2||hi", toA, gotPost + "Content-Length: 2||hi"},
		"Connection: chunked":  {post + "Connection: Transfer-Encoding|" + chunked + "0||", toA, gotPost + chunked + "0||"},
		"one length twice":     {post + "Content-Length: 2|Content-Length: 2||hi", toA, gotPost + "Content-Length: 2||hi"},
		"a chunk extension":    {post + "Transfer-Encoding: Chunked||2;x=y|hi|0||", toA, gotPost + chunked + "2|hi|0||"},
		"a trailer":            {post + "Trailer: Sum|" + chunked + "2|hi|0|Sum: 7||", toA, gotPost + "Trailer: Sum|" + chunked + "2|hi|0|Sum: 7||"},
		"framing in a trailer": {post + chunked + "0|Content-Length: 5|Host: b|Proxy-Authorization: secret|Sum: 7||", toA, gotPost + chunked + "0|Sum: 7||"},
	}, func(w *world, r row) {
		w.connect(r.request)
		w.dialled(r.way).gets(r.want)
		w.far.send(ok)
		w.client.gets("HTTP/1.1 200 OK|…|ok…")
		w.dialled("")
	})
}

func TestRequestsThatAreRefused(t *testing.T) {
	type row struct{ request, cause string }
	const framing = "framing is malformed"
	each(t, map[string]row{
		"a stray percent sign":     {"GET http://u:secret@a/100%/x HTTP/1.1|Host: a||", `write it "%25"`},
		"a bad port":               {"GET http://u:secret/ HTTP/1.1|Host: a||", "the URL is malformed"},
		"a fragment in a host":     {"GET http://a#@b/ HTTP/1.1|Host: a||", "the URL is malformed"},
		"a CR in a path":           {"GET http://a/\rX:secret HTTP/1.1|Host: a||", "the URL is malformed"},
		"no host":                  {"GET http:/a://b/ HTTP/1.1|Host: a||", "host"},
		"another scheme":           {"GET ftp://a/ HTTP/1.1|Host: a||", "scheme"},
		"origin form":              {gotGet, "absolute URL"},
		"a star":                   {"GET * HTTP/1.1|Host: a||", "only OPTIONS"},
		"HTTP/2":                   {"PRI * HTTP/2.0||SM||", "request line"},
		"two spaces":               {"GET  http://a/ HTTP/1.1|Host: a||", "request line"},
		"no Host":                  {"GET http://a/ HTTP/1.1||", "Host field is missing"},
		"two Hosts":                {post + "Host: b||", framing},
		"a bad Host":               {"GET http://a/ HTTP/1.1|Host: secret b||", "Host field is malformed"},
		"no colon":                 {post + "secret||", framing},
		"a CR in a field":          {post + "X: secret\rContent-Length: 5||", framing},
		"a space before the colon": {post + "Content-Length : 5||", "name is malformed"},
		"two lengths":              {post + "Content-Length: 1|Content-Length: 2||", framing},
		"a list of lengths":        {post + "Content-Length: 1, 2||", framing},
		"a signed length":          {post + "Content-Length: +1||", framing},
		"a huge length":            {post + "Content-Length: 18446744073709551617||", framing},
		"a length and chunks":      {post + "Content-Length: 4|" + chunked + "0||" + get, "both"},
		"chunked twice":            {post + "Transfer-Encoding: chunked|" + chunked, framing},
		"another coding last":      {post + "Transfer-Encoding: chunked, gzip||", framing},
		"chunks in HTTP/1.0":       {"POST http://a/ HTTP/1.0|" + chunked + "0||", "HTTP/1.0 has no"},
		"the same, folded":         {"POST http://a/ HTTP/1.0|Transfer-Encoding:| chunked||0||", "HTTP/1.0 has no"},
	}, func(w *world, r row) {
		w.connect(r.request + get).gets("HTTP/1.1 400 client: bad request|…" + r.cause + "…\n<EOF>")
		w.dialled("")
		w.recorded("client bad-request")
	})
}

func TestAnotherCodingIsNotImplemented(t *testing.T) {
	inWorld(t, func(w *world) {
		w.connect(post + "Transfer-Encoding: gzip, chunked||0||").gets("HTTP/1.1 501 …but chunked…\n<EOF>")
		w.dialled("")
	})
}

// The far end must never take a broken body for a whole one, nor what follows it for a request.
func TestBrokenBodiesEndTheUpstream(t *testing.T) {
	each(t, map[string]string{
		"a bad size":        chunked + "2|hi|zz|" + get,
		"an overflow":       chunked + "2|hi|10000000000000000||" + get,
		"a bare line feed":  chunked + "2|hi|0\n\n" + get,
		"a long chunk":      chunked + "2|hiXX0||" + get,
		"a bad trailer":     chunked + "2|hi|0|secret||" + get,
		"an endless line":   chunked + "2|hi|1;" + strings.Repeat("x", 5000),
		"cut among chunks":  chunked + "2|hi|<EOF>",
		"cut before length": "Content-Length: 3||hi<EOF>",
	}, func(w *world, rest string) {
		w.connect(post + rest).gets("HTTP/1.1 …<EOF>")
		if got := w.dialled(toA).read(); strings.Contains(got, "|0|") || strings.Contains(got, "GET") || !strings.HasSuffix(got, "<EOF>") {
			w.Errorf("the origin got %q", got)
		}
		w.recorded("tunnel client canceled")
	})
}

func TestRequestsForKegressItself(t *testing.T) {
	type row struct{ request, want string }
	each(t, map[string]row{
		"OPTIONS *":   {"OPTIONS * HTTP/1.1|Host: a||", "HTTP/1.1 200 OK|Content-Length: 0||"},
		"no hop left": {"OPTIONS http://a/ HTTP/1.1|Host: a|Max-Forwards: 0||", "HTTP/1.1 200 OK|Content-Length: 0||"},
		"with a body": {"OPTIONS * HTTP/1.1|Host: a|Content-Length: 36||" + get, "HTTP/1.1 200 OK|Connection: close|Content-Length: 0||<EOF>"},
		"TRACE": {
			"TRACE http://u:secret@a/ HTTP/1.1|Host: a|Max-Forwards: 0|Cookie: secret|Authorization: secret||",
			"HTTP/1.1 200 OK|…||TRACE http://a/ HTTP/1.1|Host: a|Max-Forwards: 0||",
		},
	}, func(w *world, r row) {
		w.connect(r.request).gets(r.want)
		w.dialled("")
		w.recorded("ok")
	})
}

// A stream to port 80 that is bound for the proxy goes there request by request.
func TestRequestsInAStream(t *testing.T) {
	type row struct{ request, want string }
	each(t, map[string]row{
		"another Host":    {"GET //x%2f HTTP/1.1|Host: denied||", "GET http://public//x%2f HTTP/1.1|Host: public|"},
		"another URL":     {"GET https://denied/x HTTP/1.1|Host: denied||", "GET http://public/x HTTP/1.1|Host: public|"},
		"OPTIONS *":       {"OPTIONS * HTTP/1.1|Host: public||", "OPTIONS http://public HTTP/1.1|Host: public|"},
		"a CONNECT":       {"CONNECT denied:443 HTTP/1.1|Host: denied||", ""},
		"a URL sans host": {"GET http:/x://y/z HTTP/1.1|Host: public||", ""},
	}, func(w *world, r row) {
		if w.connect(socks("public", 80) + r.request); r.want == "" {
			w.client.gets(socksReply(0) + "HTTP/1.1 400 …<EOF>")
			w.dialled("")
			return
		}
		w.dialled(viaProxy).gets(r.want + proxyFields + "|")
		w.far.send(ok)
		w.client.gets(socksReply(0) + ok)
		w.recorded("tunnel-proxy ok")
	})
}
