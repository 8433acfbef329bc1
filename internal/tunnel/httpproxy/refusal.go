package httpproxy

import (
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/tunnel/wire"
)

// ErrCannotForward is explained in package tunnel.
var ErrCannotForward = fmt.Errorf("%w: it found no address or parent proxy to try", wire.ErrNoRoute)

const (
	maxSchemes      = 8
	maxSchemeLength = 20
)

// Cause reads Squid's and RFC 9209's accounts of a failed dial.
func Cause(code int, values func(name string) []string) error {
	account := strings.Join(slices.Concat(values("X-Squid-Error"), values("Proxy-Status")), " ")
	switch {
	case strings.Contains(account, "ERR_DNS_FAIL"), strings.Contains(account, "error=dns_error"):
		return wire.ErrNoSuchHost
	case strings.Contains(account, "ERR_CONNECT_FAIL 111"), strings.Contains(account, "error=connection_refused"):
		return wire.ErrRefused
	case strings.Contains(account, "ERR_CONNECT_FAIL 110"), code == http.StatusGatewayTimeout:
		return wire.ErrTimeout
	case strings.Contains(account, "ERR_CONNECT_FAIL"):
		return wire.ErrNoRoute
	case strings.Contains(account, "ERR_CANNOT_FORWARD"):
		return ErrCannotForward
	}
	return nil
}

// Schemes lists the schemes of some challenges (RFC 9110, section 11.3).
// Commas part both the challenges and their parameters:
//
//	Digest realm="a, b", qop = auth, Negotiate dG9rZW4=, NTLM
func Schemes(fields []string) string {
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
