package conformance

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"net/http"
	"slices"
	"strings"
	"testing/iotest"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

// request spells a plain request to this case's origin, with further field lines.
func (t *T) request(method, path, token string, fields ...string) string {
	return fmt.Sprintf("%s http://%s%s HTTP/1.1\r\nHost: %[2]s\r\n%[4]s\r\n\r\n",
		method, t.host(lab.CorpZone), path, strings.Join(append(fields, lab.TokenField+": "+token), "\r\n"))
}

// response reads a reply's head, and nothing of what follows the reply.
func (t *T) response(conn net.Conn, method string) *http.Response {
	resp, err := http.ReadResponse(bufio.NewReader(iotest.OneByteReader(conn)), &http.Request{Method: method})
	t.ok(err, "an HTTP reply")
	return resp
}

func (t *T) body(resp *http.Response) string {
	body, err := io.ReadAll(resp.Body)
	t.ok(err, "the whole body")
	return string(body)
}

// fetch sends a GET, and returns the reply's head and the origin's view of the request.
func (t *T) fetch(path string, fields ...string) (*http.Response, lab.Event) {
	conn, token := t.dial(), t.token()
	t.send(conn, t.request(http.MethodGet, path, token, fields...))
	resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
	t.ok(err, "an HTTP reply")
	return resp, t.saw(lab.Arrival, token)
}

// fetchOn completes a GET on conn, and returns the origin's view of it.
func (t *T) fetchOn(conn net.Conn) lab.Event {
	token := t.token()
	t.send(conn, t.request(http.MethodGet, "/", token))
	t.body(t.response(conn, http.MethodGet))
	return t.saw(lab.Arrival, token)
}

func do(behaviour string) string { return lab.DoField + ": " + behaviour }

func forward(id string, level Level, reason string, run func(*T)) Case {
	return check("forward/"+id, level, reason, run).by(client.Forward)
}

func forwardCases() []Case { return slices.Concat(requestCases(), replyCases()) }

func requestCases() []Case {
	unchanged := func(id string, level Level, reason string, paths ...string) Case {
		return forward(id, level, reason, func(t *T) {
			for _, path := range paths {
				_, seen := t.fetch(path)
				t.want(seen.Detail == "GET "+path, "GET "+path, "%s", seen.Detail)
			}
		})
	}
	posted := func(id, reason, framing string, wrap func(string) string) Case {
		return forward(id, Standard, reason, func(t *T) {
			conn := t.dial()
			data, _ := io.ReadAll(lab.Pattern(300000))
			t.send(conn, t.request(http.MethodPost, "/", t.token(), do("checksum"), framing)+wrap(string(data)))
			t.sameAsPattern(t.body(t.response(conn, http.MethodPost)), 300000)
		})
	}
	return []Case{
		unchanged("url", Standard, "Path and query are not changed (RFC 9110, 7.7).", "/a%2Fb/../c//d%7e?x=1;y=%zz&z", "//double", "/empty?"),
		unchanged("url-unescaped", Choice, "Nor are characters that should have been escaped.", `/a|b/{c}/"d"/ü%2F`),
		forward("host", Standard, "Host is replaced by the URL's authority (RFC 9112, 3.2.2).", func(t *T) {
			conn, token := t.dial(), t.token()
			t.send(conn, strings.Replace(t.request(http.MethodGet, "/", token), "Host: ", "Host: wrong.", 1))
			seen := t.saw(lab.Arrival, token)
			t.want(seen.Host == t.host(lab.CorpZone), t.host(lab.CorpZone), "%s", seen.Host)
		}),
		forward("end-to-end-fields", Standard, "Unknown fields are passed on, in order (RFC 9110, 5.1 and 5.3).", func(t *T) {
			_, seen := t.fetch("/", "Lab-Many: 1", "Lab-Many: 2", "Authorization: Bearer x")
			t.want(strings.Join(seen.Header["Lab-Many"], ", ") == "1, 2" && seen.Header.Get("Authorization") == "Bearer x", "them all", "%v", seen.Header)
		}),
		forward("connection-options", Standard, "Fields that Connection names are removed (RFC 9110, 7.6.1).", func(t *T) {
			_, seen := t.fetch("/", "Connection: Lab-Hop", "Lab-Hop: 1")
			t.want(seen.Header["Lab-Hop"] == nil, "no Lab-Hop", "%v", seen.Header)
		}),
		forward("nothing-added", Choice, "The origin gets the client's end-to-end fields and no others.", func(t *T) {
			_, seen := t.fetch("/", "Keep-Alive: timeout=5", "Proxy-Connection: keep-alive", "Proxy-Authorization: Basic eDp5", "TE: gzip")
			t.want(len(seen.Header) == 1, "only "+lab.TokenField, "%v", seen.Header)
		}),
		posted("sized-body", "A body with Content-Length arrives whole (RFC 9112, 6.2).", "Content-Length: 300000", func(s string) string { return s }),
		posted("chunked-body", "A chunked body arrives whole (RFC 9112, 7.1).", "Transfer-Encoding: chunked", func(s string) string {
			return fmt.Sprintf("5\r\n%s\r\n%x\r\n%s\r\n0\r\n\r\n", s[:5], len(s)-5, s[5:])
		}),
		forward("expect-continue", Standard, "Expect: 100-continue gets its answer (RFC 9110, 10.1.1).", func(t *T) {
			conn := t.dial()
			t.send(conn, t.request(http.MethodPost, "/", t.token(), do("checksum"), "Content-Length: 2", "Expect: 100-continue"))
			interim := t.response(conn, http.MethodPost)
			t.want(interim.StatusCode == http.StatusContinue, "100", "%s", interim.Status)
			t.send(conn, "ok")
			got := t.body(t.response(conn, http.MethodPost))
			t.want(got == lab.Checksum(strings.NewReader("ok")), "the body to arrive", "%s", got)
		}),
		forward("early-refusal", Choice, "A refusal, the origin's or the proxy's, does not wait for the rest of an upload.", func(t *T) {
			unsent := t.request(http.MethodPost, "/", t.token(), do("refuse"), "Content-Length: 1000") + "a start"
			for request, want := range map[string]int{
				unsent: http.StatusRequestEntityTooLarge,
				strings.ReplaceAll(unsent, t.host(lab.CorpZone), lab.RefusingAddress): http.StatusBadGateway,
			} {
				conn := t.dial()
				t.send(conn, request)
				resp := t.response(conn, http.MethodPost)
				t.want(resp.StatusCode == want && resp.Close, fmt.Sprint(want, " and Connection: close"), "%s %v", resp.Status, resp.Header)
			}
		}),
		forward("aborted-upload", Choice, "An upload that the client breaks off is not blamed on the origin.", func(t *T) {
			conn, token := t.dial(), t.token()
			t.send(conn, t.request(http.MethodPost, "/", token, do("checksum"), "Content-Length: 1000")+"a start")
			t.saw(lab.Arrival, token)
			_ = conn.Close()
			t.logged(t.id, `"hop":"client"`)
		}).ofKegress(),
		forward("pipelined", Standard, "Pipelined requests are answered in order, each by its own route (RFC 9112, 9.3.2).", func(t *T) {
			conn, first := t.dial(), t.request(http.MethodGet, "/", t.token())
			t.send(conn, first+strings.ReplaceAll(first, lab.CorpZone, lab.PublicZone)+first)
			for _, way := range []lab.Way{lab.ViaTunnel, lab.ViaTunnelProxy, lab.ViaTunnel} {
				got := t.body(t.response(conn, http.MethodGet))
				t.want(got == "reached by "+string(way)+"\n", string(way), "%q", got)
			}
		}).needing("{http_proxy}"),
		forward("origin-connection-kept", Choice, "A client's requests to one origin share a connection.", func(t *T) {
			conn := t.dial()
			first, second := t.fetchOn(conn), t.fetchOn(conn)
			t.want(first.Peer == second.Peer, "one connection", "%s and %s", first.Peer, second.Peer)
		}),
		forward("origin-connection-not-shared", Contract, "No client gets another's connection, on which that one may have logged in.", func(t *T) {
			left := t.dial()
			first := t.fetchOn(left)
			_ = left.Close()
			second, third := t.fetchOn(t.dial()), t.fetchOn(t.dial())
			t.want(first.Peer != second.Peer && second.Peer != third.Peer, "three connections", "%s, %s and %s", first.Peer, second.Peer, third.Peer)
		}),
		forward("half-close", Choice, "A reply that comes after the client's half-close is delivered.", func(t *T) {
			conn := t.dial()
			t.send(conn, t.request(http.MethodGet, "/", t.token(), do("wait")))
			t.ok(conn.CloseWrite(), "a half-close")
			got := t.body(t.response(conn, http.MethodGet))
			t.want(got == "reached by tunnel\n", "the reply", "%q", got)
		}),
		forward("not-a-proxy-request", Choice, "A request without an absolute URL gets 400.", func(t *T) {
			t.refused(t.ask("GET / HTTP/1.1\r\nHost: "+t.corp("80")+"\r\n\r\n"), http.StatusBadRequest, "", 0)
			t.never(lab.DNSQuery, t.id)
		}),
	}
}

func replyCases() []Case {
	reply := func(id string, level Level, reason, behaviour string, judge func(t *T, resp *http.Response)) Case {
		return forward(id, level, reason, func(t *T) {
			resp, _ := t.fetch("/", do(behaviour), "Accept-Encoding: gzip")
			judge(t, resp)
		})
	}
	cut := func(t *T, resp *http.Response) {
		body, err := io.ReadAll(resp.Body)
		t.want(err != nil || resp.StatusCode == http.StatusBadGateway, "an error", "a whole reply of %q", body)
	}
	flushed := func(t *T, resp *http.Response) {
		_, err := io.ReadFull(resp.Body, make([]byte, len("first")))
		t.ok(err, "the first part while the origin holds the rest")
	}
	return []Case{
		reply("encoding", Choice, "A compressed reply stays compressed.", "gzip", func(t *T, resp *http.Response) {
			body := t.body(resp)
			t.want(body == lab.Gzipped && resp.Header.Get("Content-Encoding") == "gzip" && resp.ContentLength == int64(len(body)), "gzip with its length", "%q with %v", body, resp.Header)
		}),
		reply("no-type-guessed", Choice, "A reply without Content-Type gets none.", "untyped", func(t *T, resp *http.Response) {
			t.want(resp.Header["Content-Type"] == nil, "no Content-Type", "%v", resp.Header)
		}),
		reply("reply-connection-options", Standard, "Fields that a reply's Connection names are removed (RFC 9110, 7.6.1).", "hop", func(t *T, resp *http.Response) {
			t.want(resp.Header["Lab-Hop"] == nil && resp.Header["Lab-End"] != nil, "Lab-End without Lab-Hop", "%v", resp.Header)
		}),
		reply("redirect", Standard, "A redirect and its cookies are passed on, each in its own line (RFC 9110, 5.3).", "cookies", func(t *T, resp *http.Response) {
			t.want(resp.StatusCode == http.StatusFound && len(resp.Header["Set-Cookie"]) == 2, "302 with two cookies", "%s %v", resp.Status, resp.Header)
		}),
		reply("trailer", Choice, "Trailer fields are passed on.", "trailer", func(t *T, resp *http.Response) {
			t.want(t.body(resp) == "ok" && resp.Trailer.Get("Lab-Sum") == "7", "Lab-Sum: 7", "%v", resp.Trailer)
		}),
		reply("interim", Standard, "A 1xx reply is passed on (RFC 9110, 15.2).", "hints", func(t *T, resp *http.Response) {
			t.want(resp.StatusCode == http.StatusEarlyHints && resp.Header.Get("Link") != "", "103 with its Link", "%s", resp.Status)
		}),
		reply("until-close", Standard, "A reply that ends with the connection arrives whole (RFC 9112, 6.3).", "until-close", func(t *T, resp *http.Response) {
			body := t.body(resp)
			t.want(body == "all of it", "all of it", "%q", body)
		}),
		reply("download", Contract, "A large reply arrives whole.", "source", func(t *T, resp *http.Response) {
			t.sameAsPattern(lab.Checksum(resp.Body), lab.SourceSize)
		}),
		reply("streamed", Contract, "A chunked reply is passed on as it comes, as a watch needs.", "hold", flushed),
		reply("streamed-sized", Choice, "So is a reply of known length.", "hold-sized", flushed),
		reply("head-before-body", Choice, "A reply's head does not wait for its body.", "hold-head", func(t *T, resp *http.Response) {
			t.want(resp.ContentLength == 100, "the origin's head", "%v", resp.Header)
		}),
		reply("cut-chunked", Contract, "A chunked reply that was cut does not look whole.", "cut-chunked", cut),
		reply("cut-sized", Contract, "A sized reply that was cut does not look whole.", "cut-sized", cut),
		reply("garbage", Choice, "An origin that does not speak HTTP yields 502.", "garbage", func(t *T, resp *http.Response) {
			t.want(resp.StatusCode == http.StatusBadGateway, "502", "%s", resp.Status)
		}),
		forward("cut-http-1.0", Choice, "An HTTP/1.0 client sees a cut reply as a reset.", func(t *T) {
			conn := t.dial()
			t.send(conn, strings.Replace(t.request(http.MethodGet, "/", t.token(), do("cut-chunked")), "HTTP/1.1", "HTTP/1.0", 1))
			got, err := t.rest(conn)
			t.want(err != nil, "a reset", "a clean end after %q", got)
		}),
		forward("head", Standard, "A reply to HEAD has no body (RFC 9110, 9.3.2).", func(t *T) {
			conn := t.dial()
			t.send(conn, t.request(http.MethodHead, "/", t.token()))
			t.response(conn, http.MethodHead)
			t.exchange(conn, t.request(http.MethodGet, "/", t.token()), "HTTP/1.1 200")
		}),
		forward("upgrade", Choice, "An upgrade is passed on, with the bytes that come right behind it.", func(t *T) {
			conn := t.dial()
			t.send(conn, t.request(http.MethodGet, "/", t.token(), do("upgrade"), "Connection: Upgrade", "Upgrade: websocket")+"early")
			resp := t.response(conn, http.MethodGet)
			t.want(resp.StatusCode == http.StatusSwitchingProtocols && resp.Header.Get("Upgrade") == "websocket", "101", "%s %v", resp.Status, resp.Header)
			_ = conn.SetReadDeadline(time.Now().Add(patience))
			t.exchange(conn, "late", lab.Greeting+"earlylate")
		}),
		forward("client-leaves", Contract, "When the client leaves, its request ends at the origin.", func(t *T) {
			conn, token := t.dial(), t.token()
			t.send(conn, t.request(http.MethodGet, "/", token, do("hold")))
			t.saw(lab.Arrival, token)
			_ = conn.Close()
			t.saw(lab.Departure, token)
		}),
	}
}
