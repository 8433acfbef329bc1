package route

import (
	"fmt"
	"net/netip"
	"net/url"
	"strings"
	"unicode"

	"github.com/kegress/kegress/noproxy"
)

// misleading names the patterns that match more or less than they seem to. They have been accepted already.
func misleading(what, patterns string) (warnings []string) {
	_, odd := noproxy.Parse(patterns)
	for _, w := range odd {
		warnings = append(warnings, fmt.Sprintf("%s: %s", what, w))
	}
	for _, text := range strings.FieldsFunc(patterns, func(r rune) bool { return strings.ContainsRune(`,;|"'`, r) || unicode.IsSpace(r) }) {
		if network, err := netip.ParsePrefix(text); err == nil && network != network.Masked() {
			warnings = append(warnings, fmt.Sprintf("%s: %s stands for all of %s", what, network, network.Masked()))
		}
		// Only the host is quoted: the rest may hold a secret.
		if u, err := url.Parse(text); err == nil && u.Host != "" && (u.Port() == "" || len(u.Path) > 1) {
			ports := "all ports"
			if u.Port() != "" {
				ports = "that port"
			}
			warnings = append(warnings, fmt.Sprintf("%s: a URL stands for its host %q and all subdomains, with any path, on %s; write host:port", what, u.Host, ports))
		}
	}
	return warnings
}
