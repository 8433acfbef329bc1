package lab

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"

	"github.com/kegress/kegress/bench/internal/pki"
)

// DiscoveryPath ends the path of an OIDC discovery document. A host whose first
// label is "oidc" serves one at any path, and its issuer has no path.
const DiscoveryPath = "/.well-known/openid-configuration"

// SetCertificate has the origins present pair to those who ask for name.
func (l *Lab) SetCertificate(name string, pair pki.Pair) { l.certs.Store(name, &pair.TLS) }

// servePage is for clients that cannot set DoField. After /lab/ comes a status, or:
//
//	moved    redirect, and repeat the query
//	endless  send a body without an end
//	hold     say nothing
func servePage(w http.ResponseWriter, r *http.Request) {
	page, _, _ := strings.Cut(strings.TrimPrefix(r.URL.Path, "/lab/"), "/")
	switch status, _ := strconv.Atoi(page); {
	case status >= 200 && status <= 599:
		w.WriteHeader(status)
	case page == "moved":
		http.Redirect(w, r, "https://login."+CorpZone+"/next/"+url.PathEscape(r.URL.RawQuery)+"?state=secret", http.StatusFound)
	case page == "endless":
		_, _ = io.Copy(w, Pattern(1<<40))
	case page == "hold":
		<-r.Context().Done()
	default:
		issuer := "https://" + r.Host
		w.Header().Set("Content-Type", "application/json")
		fmt.Fprintf(w, `{"issuer":%q,"jwks_uri":%q}`, issuer, issuer+"/keys")
	}
}
