package front

import (
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/internal/base/memory"
	"github.com/kegress/kegress/internal/core/path"
)

const (
	oldGet   = "GET http://a/ HTTP/1.0||"
	head     = "HEAD http://a/ HTTP/1.1|Host: a||"
	upgrade  = "GET http://a/ HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: ws||"
	status   = "HTTP/1.1 200 OK|"
	closing  = status + "Connection: close|"
	switched = "HTTP/1.1 101 Switching Protocols|Connection: Upgrade|Upgrade: ws||"
)

func TestRepliesArePassedOn(t *testing.T) {
	type row struct{ request, reply, want string } // an empty want is the reply itself
	each(t, map[string]row{
		"sized":                  {get, ok, ""},
		"chunked, a trailer":     {get, status + "Trailer: Sum|" + chunked + "2|ok|0|Sum: 7||", ""},
		"an unannounced trailer": {get, status + chunked + "0|Sum: 7||", ""},
		"framing in a trailer":   {get, status + chunked + "0|Content-Length: 5|Sum: 7||", status + chunked + "0|Sum: 7||"},
		"HEAD":                   {head, status + "Content-Length: 5||", ""},
		"HEAD, chunked":          {head, status + chunked, status + "|"},
		"204":                    {get, "HTTP/1.1 204 No Content|" + chunked, "HTTP/1.1 204 No Content||"},
		"304":                    {get, "HTTP/1.1 304 Not Modified|Content-Length: 5||", ""},
		"many cookies":           {get, status + "Content-Length: 0|" + strings.Repeat("Set-Cookie: a=b|", 900) + "|", ""},
		"an odd status":          {get, "HTTP/1.1 999 Own Words|Content-Length: 0|Pragma: no-cache||", ""},
		"a CR in the reason":     {get, "HTTP/1.1 200 O\rK|Content-Length: 0||", "HTTP/1.1 200 |Content-Length: 0||"},
		"a space before a colon": {get, status + "Content-Length: 0|x-a : 1||", status + "Content-Length: 0|X-A: 1||"},
		"interim":                {get, "HTTP/1.1 103 Early Hints|Link: x||HTTP/1.1 102 Processing||" + ok, ""},
		"interim, HTTP/1.0":      {oldGet, "HTTP/1.1 103 Early Hints||" + ok, closing + "Content-Length: 2||ok<EOF>"},
		"chunked, HTTP/1.0":      {oldGet, status + "Trailer: Sum|" + chunked + "2|ok|0|Sum: 7||", closing + "|ok<EOF>"},
		"close and a hop field":  {get, status + "Connection: close, X-Hop|X-Hop: 1|Content-Length: 0||", closing + "Content-Length: 0||<EOF>"},
		"an offer to upgrade":    {get, status + "Connection: Upgrade|Upgrade: h2|Content-Length: 2||ok", ok},
		"a need to upgrade":      {get, "HTTP/1.1 426 Upgrade Required|Connection: Upgrade|Content-Length: 0|Upgrade: TLS/1.2||", ""},
		"until close":            {get, "HTTP/1.0 200 OK||ok<close>", closing + chunked + "2|ok|0||<EOF>"},
		"a length and chunks":    {get, status + "Content-Length: 1|" + chunked + "2|ok|0||", status + chunked + "2|ok|0||"},
		"a second reply":         {get, ok + ok, ok + "<EOF>"},
		"a body after HEAD":      {head, ok, status + "Content-Length: 2||<EOF>"},
		"an upgrade declined":    {upgrade, ok, ""},
	}, func(w *world, r row) {
		w.connect(r.request)
		if w.dialled(toA).send(r.reply); r.want == "" {
			r.want = r.reply
		}
		w.client.gets(r.want)
		w.recorded("tunnel ok")
	})
}

func TestBadRepliesYield502(t *testing.T) {
	type row struct{ request, reply string }
	each(t, map[string]row{
		"status 099":           {get, "HTTP/1.1 099 secret||"},
		"status 1000":          {get, "HTTP/1.1 1000 secret||"},
		"a signed status":      {get, "HTTP/1.1 +20 secret||"},
		"not HTTP":             {get, "secret"},
		"no colon":             {get, status + "secret||"},
		"two lengths":          {get, status + "Content-Length: 1|Content-Length: secret||"},
		"another coding":       {get, status + "Transfer-Encoding: secret||"},
		"a spaced length":      {get, status + "Content-Length : 2||ok"},
		"chunks in HTTP/1.0":   {get, "HTTP/1.0 200 OK|" + chunked + "2|ok|0||<close>"},
		"a long head":          {get, status + strings.Repeat("X: secret|", path.MaxReplyHead/11) + "|"},
		"many fields":          {get, status + strings.Repeat("X: secret|", 1001) + "|"},
		"many trailers":        {get, status + "Trailer: a,| " + strings.Repeat("secret,", 1000) + "|" + chunked},
		"an unasked switch":    {get, switched},
		"a switch in HTTP/1.0": {"GET http://a/ HTTP/1.0|Connection: Upgrade|Upgrade: ws||", switched},
		"a switch to nothing":  {upgrade, "HTTP/1.1 101 Switching Protocols||"},
	}, func(w *world, r row) {
		w.connect(r.request)
		w.dialled(toA).send(r.reply)
		w.client.gets("HTTP/1.1 502 target: bad reply|…<EOF>")
		w.recorded("tunnel target bad-reply")
	})
}

func TestAReplyCutAnywhereNeverLooksWhole(t *testing.T) {
	for _, c := range []struct{ request, reply, end string }{
		{get, ok, "<EOF>"},
		{get, status + chunked + "2|ok|0|Sum: 7||", "<EOF>"},
		{oldGet, status + chunked + "2|ok|0||", "<reset>"},
	} {
		reply := strings.ReplaceAll(c.reply, "|", "\r\n")
		for n := range len(reply) {
			for _, how := range []string{"<close>", "<reset>"} {
				inWorld(t, func(w *world) {
					w.connect(c.request)
					w.dialled(toA).send(reply[:n] + how)
					if !strings.Contains(reply[:n], "\r\n\r\n") {
						w.client.gets("HTTP/1.1 502 …<EOF>")
						w.recorded("tunnel target bad-reply")
						return
					}
					got := w.client.read()
					if strings.Contains(got, "|0|") || strings.Contains(got, ok) || !strings.HasSuffix(got, c.end) {
						w.Errorf("%q%s came as %q", reply[:n], how, got)
					}
					w.recorded("tunnel target broken")
				})
			}
		}
	}
}

func TestABadTrailerIsNotLogged(t *testing.T) {
	inWorld(t, func(w *world) {
		w.connect(get)
		w.dialled(toA).send(status + chunked + "2|ok|0|secret||")
		w.client.gets(status + chunked + "2|ok|<EOF>")
		w.recorded("tunnel target broken")
	})
}

func TestTheProxysOwnRefusals(t *testing.T) {
	type row struct{ reply, want, record string }
	each(t, map[string]row{
		"407":    {"HTTP/1.1 407 secret|Content-Length: 6||secret", "HTTP/1.1 502 customer-proxy: proxy 407|…<EOF>", "tunnel-proxy customer-proxy proxy-407"},
		"a loop": {"HTTP/1.1 508 kegress: loop||", "HTTP/1.1 508 customer-proxy: loop|…<EOF>", "tunnel-proxy customer-proxy loop"},
		"403":    {"HTTP/1.1 403 No|Content-Length: 0||", "HTTP/1.1 403 No|Content-Length: 0||", "tunnel-proxy ok"},
	}, func(w *world, r row) {
		w.connect("GET http://public/ HTTP/1.1|Host: public||")
		w.dialled(viaProxy).send(r.reply)
		w.client.gets(r.want)
		w.recorded(r.record)
	})
}

func TestTheWaitForAReply(t *testing.T) {
	type row struct {
		upload time.Duration
		kept   bool
	}
	each(t, map[string]row{"new": {}, "kept": {kept: true}, "from an upload's end": {upload: 4 * time.Minute}, "a long upload": {upload: 14 * time.Minute}}, func(w *world, r row) {
		if w.connect(""); r.kept {
			w.exchange(toA)
		}
		w.client.send(post + "Content-Length: 1||")
		time.Sleep(r.upload)
		w.client.send("x")
		time.Sleep(path.ReplyTimeout - time.Second)
		w.client.gets("")
		time.Sleep(2 * time.Second)
		w.client.gets("HTTP/1.1 504 target: timeout|…<EOF>")
		w.recorded("tunnel target timeout")
	})
}

func TestUpgrade(t *testing.T) {
	each(t, map[string]bool{"new": false, "kept": true}, func(w *world, kept bool) {
		if w.connect(""); kept {
			w.exchange(toA)
		}
		if w.client.send(upgrade + "early"); !kept {
			w.dialled(toA)
		}
		time.Sleep(time.Second) // the watch on the client starts
		w.far.gets("GET / HTTP/1.1|Host: a|Connection: Upgrade|Upgrade: ws||")
		w.far.send(switched + "hello")
		w.client.gets(switched + "hello")
		time.Sleep(time.Hour)
		w.client.send("late")
		w.far.gets("earlylate")
		w.far.send("bye<close>")
		w.client.gets("bye<EOF>")
		w.client.send("<close>")
		w.recorded("tunnel ok")
	})
}

func TestAClientThatStopsReadingAReply(t *testing.T) {
	type row struct{ host, way, want, record string }
	each(t, map[string]row{
		"tunnel": {"a", toA, "…x<reset>", "tunnel client stalled"},
		"direct": {"direct", "direct direct:80", "…x!", "direct ok"},
	}, func(w *world, r row) {
		w.connect("GET http://" + r.host + "/ HTTP/1.1|Host: a||")
		w.dialled(r.way).send(status + "Content-Length: 300001||" + strings.Repeat("x", 300000) + "!")
		time.Sleep(14 * time.Second)
		w.client.gets(r.want)
		w.recorded(r.record)
	})
}

func TestLongHeadsTakeTurnsUnderALimit(t *testing.T) {
	long := "HTTP/1.1 200 OK|X: " + strings.Repeat("x", 20<<10)
	inWorld(t, func(w *world) {
		w.memory.SetLimit(64 << 20)
		ask := func() (client, origin *end) {
			client = w.connect("GET http://a/ HTTP/1.1|Host: a||")
			origin = w.dialled("tunnel a:80")
			origin.send(long)
			return client, origin
		}
		first, slow := ask()
		refused, _ := ask()
		time.Sleep(memory.MaxWait + time.Second)
		refused.gets("HTTP/1.1 503 kegress: overloaded|…<EOF>")

		next, prompt := ask()
		prompt.send("|Content-Length: 0||")
		next.gets("")
		slow.send("|Content-Length: 0||")
		time.Sleep(time.Second)
		first.gets("HTTP/1.1 200 OK|…")
		next.gets("HTTP/1.1 200 OK|…")
	})
}
