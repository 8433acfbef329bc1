package conformance

import (
	"fmt"
	"io"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
)

// streamCases hold for SOCKS5 and CONNECT alike, and stand in those two groups.
func streamCases() []Case {
	var cases []Case
	add := func(id string, level Level, reason string, run func(*T)) {
		for _, front := range []client.Front{client.SOCKS5, client.Connect} {
			cases = append(cases, check(string(front)+"/"+id, level, reason, run).by(front))
		}
	}
	handshake := func(t *T, write func(conn io.Writer, all string)) {
		conn, line := t.dial(), "echo "+t.token()+"\n"
		all := client.Request(t.front, t.corp("7")) + line
		if t.front == client.SOCKS5 {
			write(conn, client.SOCKSGreeting+all)
			t.ok(client.ReadMethod(conn), "a method selection")
		} else {
			write(conn, all)
		}
		t.ok(client.ReadAnswer(t.front, conn), "a stream")
		_ = conn.SetReadDeadline(time.Now().Add(patience))
		t.exchange(conn, "", line)
	}
	add("early-bytes", Contract, "Bytes sent together with the handshake are not lost.", func(t *T) {
		handshake(t, func(conn io.Writer, all string) { _, _ = io.WriteString(conn, all) })
	})
	add("byte-by-byte", Choice, "The handshake, and the bytes behind it, may arrive one at a time.", func(t *T) {
		handshake(t, func(conn io.Writer, all string) {
			for b := range slices.Chunk([]byte(all), 1) {
				_, _ = conn.Write(b)
				time.Sleep(time.Millisecond)
			}
		})
	})
	add("greeting", Contract, "A greeting that arrives with the tunnel's 200 is not lost.", func(t *T) {
		t.ok(together(50, func(int) error {
			conn, err := client.Open(t.front, t.proxy.Address, t.corp("22"))
			if err != nil {
				return err
			}
			defer conn.Close()
			return client.Exchange(conn, "", lab.Greeting)
		}), "50 greetings")
	})
	add("download", Contract, "A large download arrives whole, and then ends.", func(t *T) {
		conn := t.open(t.corp("7"))
		t.send(conn, "source "+t.token()+" 5000000\n")
		got, err := t.rest(conn)
		t.ok(err, "a clean end")
		t.sameAsPattern(lab.Checksum(strings.NewReader(got)), 5000000)
	})
	add("upload", Contract, "A large upload arrives whole.", func(t *T) {
		conn := t.upload(t.token(), 5000000)
		t.exchange(conn, "", lab.Checksum(lab.Pattern(5000000)))
	})
	add("upload-and-leave", Choice, "An upload arrives whole though the client closes right behind it.", func(t *T) {
		token := t.token()
		_ = t.upload(token, 3000000).Close()
		t.sameAsPattern(t.saw(lab.Departure, token).Detail, 3000000)
	})
	halfClosed := func(command string, times int) func(*T) {
		return func(t *T) {
			conn, line := t.open(t.corp("7")), strings.Replace(command, " ", " "+t.token()+" ", 1)+"\n"
			t.send(conn, line)
			t.ok(conn.CloseWrite(), "a half-close")
			got, err := t.rest(conn)
			t.want(got == strings.Repeat(line, times) && err == nil, "the whole reply", "%q, then %v", got, err)
		}
	}
	add("half-close", Choice, "A reply that comes after the client's half-close is delivered.", halfClosed("late 1500", 1))
	add("half-close-slow-reply", Choice, "Such a reply is not cut while it is in motion.", halfClosed("drip 700", 5))
	add("close-reaches-origin", Contract, "When the client leaves, the origin's connection ends.", func(t *T) {
		conn, token := t.echoing()
		_ = conn.Close()
		t.saw(lab.Departure, token)
	})
	add("streams-apart", Contract, "Concurrent streams do not mix.", func(t *T) {
		t.ok(together(40, func(int) error { return t.tryReach(t.host(lab.CorpZone)) }), "40 echoes")
	})
	return cases
}

// upload sends n bytes to a sink.
func (t *T) upload(token string, n int64) net.Conn {
	conn := t.open(t.corp("7"))
	t.send(conn, fmt.Sprintf("sink %s %d\n", token, n))
	_, err := io.Copy(conn, lab.Pattern(n))
	t.ok(err, "the proxy to take the upload")
	return conn
}

func (t *T) sameAsPattern(got string, n int64) {
	want := lab.Checksum(lab.Pattern(n))
	t.want(got == want, want, "%s", got)
}
