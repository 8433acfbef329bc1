package lab

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// The request fields that steer the web origins.
const (
	// TokenField names the request in the journal.
	TokenField = "Lab-Token"
	// DoField asks for a behaviour: "checksum", "source", "wait", "hold",
	// "hold-sized", "hold-head", "upgrade", or a key of scripts.
	DoField = "Lab-Do"
)

// Gzipped is "hello" as gzip.
const Gzipped = "\x1f\x8b\x08\x00\x00\x00\x00\x00\x00\x03\xcb\x48\xcd\xc9\xc9\x07\x00\x86\xa6\x10\x36\x05\x00\x00\x00"

// SourceSize is the length of the reply to "source".
const SourceSize = 4 << 20

// scripts are replies sent byte for byte, before the origin closes. After a "slow-" one it waits for its client to.
var scripts = map[string]string{
	"gzip":        "HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\nContent-Length: 25\r\nConnection: close\r\n\r\n" + Gzipped,
	"untyped":     "HTTP/1.1 200 OK\r\nContent-Length: 6\r\nConnection: close\r\n\r\n<html>",
	"hop":         "HTTP/1.1 200 OK\r\nConnection: Lab-Hop\r\nLab-Hop: 1\r\nKeep-Alive: timeout=77\r\nLab-End: 1\r\nContent-Length: 0\r\n\r\n",
	"cookies":     "HTTP/1.1 302 Found\r\nLocation: /next\r\nSet-Cookie: a=1\r\nSet-Cookie: b=2\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
	"trailer":     "HTTP/1.1 200 OK\r\nTrailer: Lab-Sum\r\nTransfer-Encoding: chunked\r\nConnection: close\r\n\r\n2\r\nok\r\n0\r\nLab-Sum: 7\r\n\r\n",
	"hints":       "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\nHTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n",
	"until-close": "HTTP/1.0 200 OK\r\n\r\nall of it",
	"refuse":      "HTTP/1.1 413 Content Too Large\r\nContent-Length: 0\r\nConnection: close\r\n\r\n",
	"cut-chunked": "HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n4\r\nhalf\r\n",
	"cut-sized":   "HTTP/1.1 200 OK\r\nContent-Length: 8\r\n\r\nhalf",
	"slow-fields": "HTTP/1.1 200 OK\r\n" + strings.Repeat("a:b\r\n", 42_000) + "Content-Length: 9\r\n\r\n",
	"slow-body":   "HTTP/1.1 200 OK\r\n" + strings.Repeat("a:"+strings.Repeat("b", 250)+"\r\n", 990) + "Content-Length: 9\r\n\r\n",
	"slow-head":   "HTTP/1.1 200 OK\r\na:" + strings.Repeat("b", 250_000),
	"garbage":     "this is not HTTP\r\n\r\n",
}

func (l *Lab) webHandler(way Way) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		token, do := r.Header.Get(TokenField), r.Header.Get(DoField)
		l.Journal.add(Event{Kind: Arrival, Subject: token, Way: way, Detail: r.Method + " " + r.RequestURI, Peer: r.RemoteAddr, Host: r.Host, Header: r.Header})
		defer l.Journal.add(Event{Kind: Departure, Subject: token, Way: way})
		control := http.NewResponseController(w)
		switch script, scripted := scripts[do]; {
		case scripted || do == "upgrade" && r.Header.Get("Upgrade") != "":
			conn, in, err := control.Hijack()
			if err != nil {
				return
			}
			defer conn.Close()
			if scripted {
				if _, _ = io.WriteString(conn, script); strings.HasPrefix(do, "slow-") {
					_, _ = in.ReadByte()
				}
				return
			}
			_, _ = io.WriteString(conn, "HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: "+r.Header.Get("Upgrade")+"\r\n\r\n"+Greeting)
			_, _ = io.Copy(conn, in.Reader)
		case strings.HasPrefix(r.Host, "oidc.") || strings.HasPrefix(r.URL.Path, "/lab/"):
			servePage(w, r)
		case do == "checksum":
			fmt.Fprint(w, Checksum(r.Body))
		case do == "source":
			_, _ = io.Copy(w, Pattern(SourceSize))
		case strings.HasPrefix(do, "hold"):
			if do != "hold" {
				w.Header().Set("Content-Length", "100")
			}
			if do != "hold-head" {
				fmt.Fprint(w, "first")
			}
			_ = control.Flush()
			<-r.Context().Done()
		default:
			if do == "wait" {
				time.Sleep(time.Second)
			}
			fmt.Fprintf(w, "reached by %s\n", way)
		}
	}
}
