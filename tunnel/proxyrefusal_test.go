package tunnel

import (
	"errors"
	"net/http"
	"strings"
	"testing"
)

func TestSchemesOfA407(t *testing.T) {
	for fields, want := range map[string]string{
		"":                      "",
		"Negotiate\nNTLM\nntlm": "Negotiate, NTLM",
		`Digest realm="a, Secret \", Too", qop = auth, Negotiate dG9rZW4=, NTLM`: "Digest, Negotiate, NTLM",
		"Basic\trealm=x,,SCRAM-SHA-256":                                          "Basic, SCRAM-SHA-256",
		`Basic realm="unclosed, Secret`:                                          "Basic",
		"\x1b[2J, user:password, 9, " + strings.Repeat("x", 21):                  "",
		"a,b,c,d,e,f,g,h,i\nj":                                                   "a, b, c, d, e, f, g, h",
	} {
		got := NewStatusError(http.StatusProxyAuthRequired, http.Header{"Proxy-Authenticate": strings.Split(fields, "\n")}.Values)
		if *got != (StatusError{Code: http.StatusProxyAuthRequired, Schemes: want}) || !strings.HasSuffix(got.Error(), want) {
			t.Errorf("%q: got %q, want the schemes %q", fields, got, want)
		}
	}
}

func TestCannotForwardIsNoRoute(t *testing.T) {
	err := NewStatusError(http.StatusInternalServerError, http.Header{"X-Squid-Error": {"ERR_CANNOT_FORWARD 0"}}.Values)
	if !errors.Is(err, ErrCannotForward) || !errors.Is(err, ErrNoRoute) {
		t.Errorf("got %v", err)
	}
}
