package conformance

import (
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"strings"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

// ask sends a request of the case's own making, after the SOCKS5 greeting if
// that is its front, and reads the answer.
func (t *T) ask(request string) error { return t.askOn(t.dial(), request) }

// askInVain asks for a refused port, and returns how that failed. On an early-200 server it may do so after the answer.
func (t *T) askInVain() error {
	conn := t.dial()
	err := t.askOn(conn, client.Request(t.front, lab.RefusingAddress+":7"))
	if err == nil && t.earlyOK {
		_, err = conn.Read(make([]byte, 1))
	}
	return err
}

func (t *T) askOn(conn *net.TCPConn, request string) error {
	if t.front == client.SOCKS5 {
		t.exchange(conn, client.SOCKSGreeting, "\x05\x00")
	}
	t.send(conn, request)
	return client.ReadAnswer(t.front, conn)
}

// ends requires that the proxy closes conn, by FIN or reset.
func (t *T) ends(conn io.Reader, expected string) {
	_, err := io.Copy(io.Discard, conn)
	t.want(!errors.Is(err, os.ErrDeadlineExceeded), expected, "it stayed open")
}

func socksCases() []Case {
	socks := func(id string, level Level, reason string, run func(*T)) Case {
		return check("socks5/"+id, level, reason, run).by(client.SOCKS5)
	}
	replyCode := func(id string, level Level, reason string, code int, request func(*T) string) Case {
		return socks(id, level, reason, func(t *T) { t.refused(t.ask(request(t)), 0, "", code) })
	}
	command := func(code string) func(*T) string {
		return func(t *T) string { return "\x05" + code + client.Request(client.SOCKS5, t.corp("7"))[2:] }
	}
	return []Case{
		socks("ipv4", Standard, "An IPv4 address is accepted (RFC 1928, 4).", func(t *T) { t.reach(lab.AddressOf(t.id)) }),
		socks("ipv6", Standard, "An IPv6 address is accepted (RFC 1928, 4).", func(t *T) { t.reach("[::1]") }),
		socks("long-name", Standard, "A name of 253 bytes is accepted (RFC 1928, 5).", func(t *T) {
			name := strings.Repeat("abcdefg.", 32) + t.name()
			t.reach("x" + name[len(name)-252:])
		}),
		socks("method-among-others", Standard, `"No authentication" is found among other methods (RFC 1928, 3).`, func(t *T) {
			t.exchange(t.dial(), "\x05\x03\x01\x80\x00", "\x05\x00")
		}),
		socks("no-method", Standard, "With no acceptable method the answer is FF (RFC 1928, 3).", func(t *T) {
			t.exchange(t.dial(), "\x05\x01\x80", "\x05\xff")
		}),
		replyCode("bind", Choice, "BIND gets reply 7.", 7, command("\x02")),
		replyCode("udp", Choice, "UDP ASSOCIATE gets reply 7.", 7, command("\x03")),
		replyCode("unknown-command", Standard, "An unknown command gets reply 7 (RFC 1928, 6).", 7, command("\x09")),
		replyCode("unknown-address-type", Standard, "An unknown address type gets reply 8 (RFC 1928, 6).", 8, func(*T) string {
			return "\x05\x01\x00\x09\x00\x00\x00\x00\x00\x07"
		}),
		socks("refused", Standard, "A refused connection gets reply 5 (RFC 1928, 6).", func(t *T) { t.refused(t.askInVain(), 0, "target: refused", 5) }),
		replyCode("no-such-host", Choice, "An unknown name gets reply 4.", 4, func(t *T) string {
			return client.Request(client.SOCKS5, t.host(lab.MissingZone)+":7")
		}),
		socks("closes-after-failure", Standard, "The connection is closed after a failure (RFC 1928, 6).", func(t *T) {
			conn := t.dial()
			t.exchange(conn, client.SOCKSGreeting, "\x05\x00")
			t.send(conn, client.Request(client.SOCKS5, lab.RefusingAddress+":7"))
			t.ends(conn, "the connection to close")
		}),
		socks("version-4", Choice, "A SOCKS4 client is turned away, not left waiting.", func(t *T) {
			conn := t.dial()
			t.send(conn, "\x04\x01\x00\x07\x7f\x4d\x01\x01\x00")
			t.ends(conn, "the connection to close")
		}),
		socks("name-stays-text", Contract, "A name with line breaks does not reach a request line.", func(t *T) {
			name := t.host(lab.CorpZone) + ":7 HTTP/1.1\r\nX: " + t.id
			err := t.ask("\x05\x01\x00\x03" + string([]byte{byte(len(name))}) + name + "\x01\xbb")
			t.want(err != nil, "a refusal", "a stream")
			t.never(lab.AgentDial, t.id)
			t.never(lab.Proxied, t.id)
		}),
	}
}

func connectCases() []Case {
	accepted := func(id string, level Level, reason, head string) Case {
		return check("connect/"+id, level, reason, func(t *T) {
			t.ok(t.ask(strings.ReplaceAll(head, "TARGET", t.corp("7"))), "a 2xx")
		})
	}
	rejected := func(id string, level Level, reason string, targets ...string) Case {
		return check("connect/"+id, level, reason, func(t *T) {
			for _, target := range targets {
				t.refused(t.ask(client.Request(client.Connect, target)), http.StatusBadRequest, "", 0)
			}
		})
	}
	return []Case{
		accepted("http-1.0", Standard, "An HTTP/1.0 request needs no Host (RFC 9112, 3.2).", "CONNECT TARGET HTTP/1.0\r\n\r\n"),
		accepted("bare-lf", Choice, "Lines may end in a bare LF.", "CONNECT TARGET HTTP/1.1\nHost: TARGET\n\n"),
		accepted("leading-empty-line", Choice, "An empty line before the request is skipped.", "\r\nCONNECT TARGET HTTP/1.1\r\nHost: TARGET\r\n\r\n"),
		accepted("target-not-host", Standard, "The request line names the target, not Host (RFC 9112, 3.2.3).",
			"CONNECT TARGET HTTP/1.1\r\nHost: "+lab.RefusingAddress+":7\r\n\r\n"),
		check("connect/ipv6", Standard, "An IPv6 address comes in brackets (RFC 9112, 3.2.3).", func(t *T) { t.reach("[::1]") }),
		rejected("missing-port", Standard, "An empty or invalid port is rejected (RFC 9110, 9.3.6).", "a.corp.test:", "a.corp.test", "a.corp.test:99999"),
		rejected("ambiguous-address", Choice, "Octal, hex and short IPv4 are rejected, since resolvers disagree on them.", "0177.77.1.1:7", "0x7f.77.1.1:7", "127.77.257:7"),
		check("connect/no-framing", Choice, "A 2xx has neither Content-Length nor Transfer-Encoding: RFC 9110, 9.3.6 forbids them, but has every client ignore them.", func(t *T) {
			conn := t.dial()
			t.send(conn, client.Request(client.Connect, t.corp("7")))
			resp := t.response(conn, http.MethodHead)
			t.want(resp.StatusCode/100 == 2 && resp.ContentLength <= 0 && resp.Header["Content-Length"] == nil && resp.TransferEncoding == nil, "a bare 2xx", "%s %v", resp.Status, resp.Header)
		}),
		check("connect/failure-is-not-2xx", Standard, "A 2xx means that the tunnel is open (RFC 9110, 9.3.6).", func(t *T) {
			err := t.askInVain()
			_, refused := errors.AsType[*client.Refusal](err)
			t.want(refused || t.resetInstead(err), "a refusal", "%v", err)
		}),
		check("connect/after-plain-request", Choice, "The connection is kept after a plain request, and may go on to a CONNECT.", func(t *T) {
			conn := t.dial()
			t.send(conn, t.request(http.MethodGet, "/", t.token()))
			t.body(t.response(conn, http.MethodGet))
			t.send(conn, client.Request(client.Connect, t.corp("7")))
			t.ok(client.ReadAnswer(client.Connect, conn), "a 2xx")
			t.exchange(conn, "way "+t.token()+"\n", "tunnel\n")
		}),
	}
}
