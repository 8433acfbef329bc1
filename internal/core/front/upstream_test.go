package front

import (
	"fmt"
	"strings"
	"testing"
	"time"
)

// exchange has the client complete a GET, on a new connection by way or else on the last one.
func (w *world) exchange(way string) {
	w.Helper()
	w.client.send(get)
	w.dialled(way).gets(gotGet)
	w.far.send(ok)
	w.client.gets(ok)
	w.recorded("tunnel ok")
}

// An origin may remember who logged in on a connection, as with NTLM.
func TestAClientOwnsItsUpstream(t *testing.T) {
	inWorld(t, func(w *world) {
		first := w.connect("")
		w.exchange(toA)
		w.exchange("")
		loggedIn := w.far
		w.connect("")
		w.exchange(toA)
		loggedIn.gets("")
		first.send("<close>")
		loggedIn.gets("<EOF>")
	})
}

func TestAnIdleUpstreamsEndIsItsClientsAlone(t *testing.T) {
	each(t, map[string][2]string{
		"close": {"<close>", "<EOF>"}, "reset": {"<reset>", "<reset>"}, "408": {"HTTP/1.1 408 Timeout||", "<EOF>"},
	}, func(w *world, r [2]string) {
		earlier := w.connect("")
		w.exchange(toA)
		idle := w.far
		w.connect(post + "Content-Length: 2||hi")
		idle.send(r[0])
		earlier.gets(r[1])
		w.dialled(toA).send(ok)
		w.client.gets(ok)
		w.recorded("tunnel ok")
	})
}

func TestNoRequestIsSentTwice(t *testing.T) {
	each(t, map[string][3]string{
		"POST":        {post + "Idempotency-Key: 1||", "<close>", "<EOF>"},
		"POST, reset": {post + "X-Idempotency-Key: 1||", "<reset>", "<reset>"},
		"GET":         {get, "<close>", "<EOF>"},
		"an upload":   {post + "Content-Length: 9||half", "<reset>", "<reset>"},
	}, func(w *world, r [3]string) {
		w.connect("")
		w.exchange(toA)
		w.client.send(r[0])
		w.far.send(r[1])
		w.client.gets(r[2])
		w.dialled("")
		w.recorded("tunnel target broken")
	})
}

func TestAClientKeepsEightUpstreams(t *testing.T) {
	inWorld(t, func(w *world) {
		w.connect("")
		var fars []*end
		visit := func(port int) {
			w.client.send(fmt.Sprintf("GET http://a:%d/ HTTP/1.1|Host: a||", port))
			fars = append(fars, w.dialled(fmt.Sprint("tunnel a:", port)))
			w.far.gets("GET …||")
			w.far.send(ok)
			w.client.gets(ok)
		}
		for port := range 9 {
			visit(port + 1)
		}
		fars[0].gets("<EOF>")
		fars[1].gets("")
		fars[2].send("<close>") // not the last one used, so the client stays
		visit(3)
	})
}

func TestPipelining(t *testing.T) {
	inWorld(t, func(w *world) {
		w.connect(post + chunked + "2|hi|0||" + post + "Content-Length: 2||hi|" + head + "CONNECT b:22 HTTP/1.1||early")
		w.dialled(toA)
		for _, step := range [][2]string{
			{gotPost + chunked + "2|hi|0||", ok}, {gotPost + "Content-Length: 2||hi", ok}, {"HEAD / HTTP/1.1|Host: a||", status + "|"},
		} {
			time.Sleep(time.Second)
			w.far.gets(step[0])
			w.far.send(step[1])
		}
		w.far.gets("<EOF>")
		w.dialled("tunnel b:22").gets("early")
		w.client.gets(ok + ok + status + "|" + established)
		w.recorded("tunnel ok", "tunnel ok", "tunnel ok")
	})
}

func TestExpect(t *testing.T) {
	inWorld(t, func(w *world) {
		const fields, proceed = "Content-Length: 2|Expect: 100-continue||", "HTTP/1.1 100 Continue||"
		w.connect(post + fields)
		w.dialled(toA).gets(gotPost + fields)
		w.client.gets("")
		w.far.send(proceed)
		w.client.gets(proceed)
		w.client.send("hi")
		w.far.gets("hi")
		w.far.send(ok)
		w.client.gets(ok)

		w.client.send(post + fields)
		w.far.gets(gotPost + fields)
		w.far.send("HTTP/1.1 417 No|Content-Length: 0||")
		w.client.gets("HTTP/1.1 417 No|Content-Length: 0||")
		w.client.send("<close>")
		w.far.gets("<EOF>")
		w.recorded("tunnel ok", "tunnel ok")
	})
}

func TestAnEarlyRefusalOutlivesItsConnection(t *testing.T) {
	const refusal = "HTTP/1.1 413 No|Content-Length: 0||"
	each(t, map[string]string{
		"announced": "HTTP/1.1 413 No|Connection: close|Content-Length: 0||", "close": refusal + "<close>", "reset": refusal + "<reset>",
	}, func(w *world, reply string) {
		w.connect(post + "Content-Length: 1000000||" + strings.Repeat("x", 1000000))
		w.dialled(toA).send(reply)
		w.client.gets("HTTP/1.1 413 No|…||<EOF>")
		w.recorded("tunnel ok")
	})
}

func TestAnUploadGoesOnBehindAnEarlyReply(t *testing.T) {
	each(t, map[string][2]string{
		"kept": {"", ok}, "the client's last": {"Connection: close|", closing + "Content-Length: 2||ok<EOF>"},
	}, func(w *world, r [2]string) {
		w.connect(post + r[0] + "Content-Length: 5||")
		w.dialled(toA).gets(gotPost + "Content-Length: 5||")
		w.far.send(ok)
		w.client.gets(r[1])
		for range 5 {
			time.Sleep(time.Minute)
			w.client.send("x")
			w.far.gets("x…")
		}
		if w.recorded("tunnel ok"); r[0] == "" {
			w.exchange("")
		}
	})
}

func TestAnUploadThatStopsBehindAnEarlyReplyIsReset(t *testing.T) {
	inWorld(t, func(w *world) {
		w.connect(post + "Content-Length: 5||x")
		w.dialled(toA).send(ok)
		time.Sleep(5 * time.Minute)
		w.client.gets(ok + "<reset>")
		w.recorded("tunnel kegress timeout")
	})
}

func TestAClientThatLeavesEndsItsRequest(t *testing.T) {
	each(t, map[string][2]string{
		"before the reply": {get, ""}, "after an upload": {post + "Content-Length: 2||hi", ""}, "during the reply": {get, status + chunked + "2|ok|"},
		"during an upload that nobody reads": {post + "Content-Length: 1000000||" + strings.Repeat("x", 1000000), ""},
	}, func(w *world, r [2]string) {
		w.connect(r[0])
		w.dialled(toA).send(r[1])
		w.client.pipe.Reset()
		time.Sleep(10 * time.Minute)
		if len(r[0]) > 1000000 { // it is stuck for minutes before its client's reset shows
			w.recorded("tunnel target timeout")
		} else {
			w.recorded("tunnel client canceled")
		}
		w.far.gets("…<EOF>")
	})
}

func TestAnIdleClient(t *testing.T) {
	inWorld(t, func(w *world) {
		w.connect("")
		w.exchange(toA)
		time.Sleep(119 * time.Second)
		w.exchange("")
		time.Sleep(121 * time.Second)
		w.client.gets("<EOF>")
		w.far.gets("<EOF>")
		w.recorded()
	})
}
