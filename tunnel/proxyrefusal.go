package tunnel

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
)

// ErrCannotForward is an [ErrNoRoute] for which the proxy found nowhere to
// connect to. Squid 5 says so of a CONNECT to a name that it cannot resolve.
var ErrCannotForward = fmt.Errorf("%w: it found no address or parent proxy to try", ErrNoRoute)

const (
	maxSchemes      = 8
	maxSchemeLength = 20
)

// NewStatusError reads a proxy's refusal. values returns the reply's fields of
// a name, as [http.Header.Values] does.
func NewStatusError(code int, values func(name string) []string) *StatusError {
	if code == http.StatusProxyAuthRequired {
		return &StatusError{Code: code, Schemes: authSchemes(values("Proxy-Authenticate"))}
	}
	return &StatusError{Code: code, Err: proxyCause(code, strings.Join(slices.Concat(values("X-Squid-Error"), values("Proxy-Status")), " "))}
}

// proxyCause reads Squid's and RFC 9209's accounts of a failed dial.
func proxyCause(code int, account string) error {
	switch {
	case strings.Contains(account, "ERR_DNS_FAIL"), strings.Contains(account, "error=dns_error"):
		return ErrNoSuchHost
	case strings.Contains(account, "ERR_CONNECT_FAIL 111"), strings.Contains(account, "error=connection_refused"):
		return ErrRefused
	case strings.Contains(account, "ERR_CONNECT_FAIL 110"), code == http.StatusGatewayTimeout:
		return ErrTimeout
	case strings.Contains(account, "ERR_CONNECT_FAIL"):
		return ErrNoRoute
	case strings.Contains(account, "ERR_CANNOT_FORWARD"):
		return ErrCannotForward
	}
	return nil
}

// authSchemes lists the schemes of some challenges (RFC 9110, section 11.3).
// Commas part both the challenges and their parameters:
//
//	Digest realm="a, b", qop = auth, Negotiate dG9rZW4=, NTLM
func authSchemes(fields []string) string {
	var schemes []string
	for _, field := range fields {
		for field != "" && len(schemes) < maxSchemes {
			var item string
			item, field = cutItem(field)
			word, rest, _ := strings.Cut(strings.TrimSpace(strings.ReplaceAll(item, "\t", " ")), " ")
			isParameter := strings.HasPrefix(strings.TrimSpace(rest), "=")
			if !isParameter && isScheme(word) && !slices.ContainsFunc(schemes, func(s string) bool { return strings.EqualFold(s, word) }) {
				schemes = append(schemes, word)
			}
		}
	}
	return strings.Join(schemes, ", ")
}

// cutItem cuts at the first comma outside quotes.
func cutItem(list string) (item, rest string) {
	for i, quoted := 0, false; i < len(list); i++ {
		switch c := list[i]; {
		case c == '"':
			quoted = !quoted
		case c == '\\' && quoted:
			i++
		case c == ',' && !quoted:
			return list[:i], list[i+1:]
		}
	}
	return list, ""
}

// isScheme is narrower than HTTP's token, since the word goes into the log.
func isScheme(word string) bool {
	const letters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
	return word != "" && len(word) <= maxSchemeLength && strings.Contains(letters, word[:1]) && strings.Trim(word, letters+"0123456789-") == ""
}
