package probe

import (
	"errors"
	"io"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"

	"github.com/kegress/kegress/internal/base/sock"
	"github.com/kegress/kegress/internal/base/target"
	"github.com/kegress/kegress/internal/core/dialer"

	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// answering ignores what is written to it.
type answering struct{ *strings.Reader }

func (answering) Write(b []byte) (int, error) { return len(b), nil }

// silent is a connection that ignores what is written to it, and ends.
type silent struct{ net.Conn }

func (silent) Write(b []byte) (int, error) { return len(b), nil }
func (silent) Read([]byte) (int, error)    { return 0, io.EOF }

const (
	entry = "\x30\x09\x02\x01\x01\x64\x04\x04\x00\x30\x00"
	done  = "\x30\x0c\x02\x01\x01\x65\x07\x0a\x01\x00\x04\x00\x04\x00"
	// padded is as Active Directory writes lengths.
	padded = "\x30\x84\x00\x00\x00\x10\x02\x01\x01\x65\x84\x00\x00\x00\x07\x0a\x01\x32\x04\x00\x04\x00"
)

func TestLDAPReplies(t *testing.T) {
	for name, c := range map[string]struct {
		reply string
		code  int
		err   error
	}{
		"an entry":         {entry + done, 0, nil},
		"padded lengths":   {padded, 50, nil},
		"a disconnection":  {"\x30\x0c\x02\x01\x00\x78\x07\x0a\x01\x34\x04\x00\x04\x00", 0, errNotServing},
		"an echo":          {rootDSESearch, 0, errNotLDAP},
		"HTTP":             {"HTTP/1.1 400 Bad Request\r\n", 0, errNotLDAP},
		"a huge length":    {"\x30\x84\xff\xff\xff\xff", 0, errNotLDAP},
		"deep nesting":     {strings.Repeat("\x30\x80", 100), 0, errNotLDAP},
		"a cut head":       {done[:1], 0, io.ErrUnexpectedEOF},
		"no reply":         {"", 0, io.EOF},
		"endless entries":  {strings.Repeat(entry, maxLDAPReply), 0, errNotLDAP},
		"a negative code":  {strings.Replace(done, "\x0a\x01\x00", "\x0a\x01\xff", 1), 0, errNotLDAP},
		"an inner overrun": {strings.Replace(done, "\x65\x07", "\x65\x08", 1), 0, errNotLDAP},
		"a cut":            {done[:8], 0, io.ErrUnexpectedEOF},
	} {
		if code, err := askLDAP(answering{strings.NewReader(c.reply)}, rootDSESearch, searchDone); code != c.code || !errors.Is(err, c.err) {
			t.Errorf("%s: got %d and %v, want %d and %v", name, code, err, c.code, c.err)
		}
	}
}

func FuzzLDAPReply(f *testing.F) {
	for _, seed := range []string{entry + done, padded, strings.Repeat(entry, maxLDAPReply/8)} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		far := answering{strings.NewReader(reply)}
		code, err := askLDAP(far, rootDSESearch, searchDone)
		if read := len(reply) - far.Len(); read > maxLDAPReply || code < 0 || err == nil && reply[0] != 0x30 {
			t.Errorf("it read %d bytes, and got %d and %v", read, code, err)
		}
	})
}

func FuzzHTTPReply(f *testing.F) {
	for _, seed := range []string{
		"secret\r\n\r\n", "HTTP/1.1 200 OK\r\nsecret\r\n\r\n", "HTTP/1.1 500 secret\r\n\r\n",
		"HTTP/1.1 103 Hints\r\n\r\nHTTP/1.1 302 Found\r\nLocation: /secret?secret\r\n\r\n",
		"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nsecret\r\n\r\n",
		"HTTP/1.1 200 OK\r\n\r\n" + `{"issuer":"https://a.test/secret","jwks_uri":"https://a.test/keys"}`,
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, reply string) {
		p := &probe{result: new(Result), host: "a.test"}
		p.decision.Target = target.Target{Host: "a.test", Port: 443}
		p.url = url.URL{Scheme: "https", Host: "a.test", Path: discoveryPath, RawQuery: "secret"}
		p.errand = errandOf(p.url)
		p.secrets = secretsOf(p.url, dialer.Config{})
		found := p.fetchOver(t.Context(), &sock.Prefixed{Conn: silent{}, Pending: []byte(reply)})
		if found == nil {
			if p.result.Status != http.StatusOK && p.result.Status/100 != 3 {
				t.Errorf("status %d passed for a discovery document", p.result.Status)
			}
			return
		}
		// The issuer's scheme and host are the far end's to choose, and are shown.
		_, text, hasIssuer := strings.Cut(found.err.Error(), "issuer is ")
		if hasIssuer && strings.Contains(text, "a.test/secret") || !hasIssuer && strings.Contains(found.err.Error(), "secret") {
			t.Errorf("the query is repeated: %v", found.err)
		}
	})
}

func FuzzPrintable(f *testing.F) {
	f.Add("\x1b[2J\u009b\u202e\xff\t\n" + strings.Repeat("ü", maxText))
	f.Fuzz(func(t *testing.T, text string) {
		if got := printable(text); len(got) > maxText+16 || strings.ContainsFunc(got, func(r rune) bool { return !strconv.IsPrint(r) }) {
			t.Errorf("got %q", got)
		}
	})
}
