package front

import (
	"bufio"
	"io"
	"net/http"
	"strings"
	"testing"
	"time"
)

// Whatever a client and an origin say, nothing panics or is left open, and the
// origin is sent only well-formed requests without the client's login to a proxy.
func FuzzPlainHTTP(f *testing.F) {
	f.Add(get+head+get, ok)
	f.Add(post+"Trailer: Sum|"+chunked+"2;x|hi|0|Sum: 7||"+get, "HTTP/1.1 100 Continue||"+status+chunked+"2|ok|0|Sum: 7||")
	f.Add(post+"Proxy-Authorization: x|Content-Length: 9||half", "HTTP/1.1 413 No||<reset>")
	f.Add(upgrade+"early", switched+"hello")
	f.Add(oldGet, "HTTP/1.0 200 OK||all<close>")
	f.Add("OPTIONS * HTTP/1.1|Host: a||TRACE http://public HTTP/1.1|Host: a|Max-Forwards: 1||", "HTTP/1.1 099||")
	f.Fuzz(func(t *testing.T, requests, reply string) {
		if strings.Contains(requests, "CONNECT") || strings.HasPrefix(requests, "\x05") || strings.Contains(requests, "secret") {
			t.Skip("not plain HTTP, or it names what the log is searched for")
		}
		inWorld(t, func(w *world) {
			w.connect(requests)
			for len(w.dials) > 0 {
				far := <-w.dials
				_ = far.SetReadDeadline(time.Now().Add(time.Second))
				sent, _ := io.ReadAll(far)
				if len(sent) > 0 && sent[0] != 22 && !strings.HasPrefix(string(sent), "CONNECT ") { // an https:// URL
					req, err := http.ReadRequest(bufio.NewReader(strings.NewReader(string(sent))))
					if err != nil || far.name != viaProxy && req.Header["Proxy-Authorization"] != nil {
						w.Errorf("%s was sent %q: %v", far.name, sent, err)
					}
				}
				far.send(reply)
			}
			if got := w.client.read(); !strings.HasPrefix(got, "HTTP/1.1 ") && got != "" && got[0] != '<' {
				w.Errorf("the client got %q", got)
			}
		})
	})
}
