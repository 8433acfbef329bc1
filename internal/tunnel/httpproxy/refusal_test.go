package httpproxy

import (
	"regexp"
	"testing"
)

func FuzzAuthSchemes(f *testing.F) {
	f.Add(`Digest realm="a, \"b", qop=auth, NTLM`)
	wellFormed := regexp.MustCompile(`^([A-Za-z][A-Za-z0-9-]{0,19}(, |$)){0,8}$`)
	f.Fuzz(func(t *testing.T, field string) {
		if got := Schemes([]string{field}); !wellFormed.MatchString(got) {
			t.Errorf("got %q", got)
		}
	})
}
