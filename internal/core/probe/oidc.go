package probe

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/kegress/kegress/internal/core/fault"
)

const (
	// discoveryPath follows an issuer's URL (OpenID Connect Discovery 1.0, section 4).
	discoveryPath = "/.well-known/openid-configuration"
	// maxRedirects is net/http's, and so that of the clients that log users in.
	maxRedirects = 10
)

// What a URL is fetched for, in the words of the discovery document.
const (
	forDiscovery = "discovery document"
	forKeys      = "jwks_uri"
	forToken     = "token_endpoint"
	forUserInfo  = "userinfo_endpoint"
)

// errand is why a URL is probed. It is zero for one that has no part in OIDC.
type errand struct {
	purpose, issuer string
	redirects       int
	// divertedBy is the proxy through which a redirect to another host came, as a filter's does.
	divertedBy fault.Hop
}

// visit is a URL that an answer has led to.
type visit struct {
	url *url.URL
	errand
}

func errandOf(u url.URL) errand {
	if path, ok := strings.CutSuffix(u.EscapedPath(), discoveryPath); ok {
		return errand{purpose: forDiscovery, issuer: u.Scheme + "://" + u.Host + path}
	}
	return errand{}
}

// needsDocument is false for the endpoints that answer only to credentials.
func (e errand) needsDocument() bool { return e.purpose == forDiscovery || e.purpose == forKeys }

// judgeDocument fails all but the document that the errand is for, or a redirect.
func (p *probe) judgeDocument(ctx context.Context, resp *http.Response, body []byte) *finding {
	start, check := time.Now(), "the issuer's URL: it must be the very one that the provider calls itself, path included"
	var err error
	switch {
	case isRedirect(resp):
		if err = p.redirect(resp.Header.Get("Location")); err == nil {
			return nil
		}
	case resp.StatusCode != http.StatusOK:
		err = fmt.Errorf("%s came in place of %s", statusOf(resp), p.wanted())
	case p.purpose == forDiscovery:
		err = p.checkDiscovery(body)
	case !json.Valid(body) && len(body) < maxBody:
		err = errors.New("what came with the 200 is not " + p.wanted())
	}
	step(ctx, OIDC, "the "+p.purpose+" of "+p.issuer, start, err)
	if err == nil {
		return nil
	}
	if p.purpose == forKeys {
		check = "that the provider serves its keys there, to a client without credentials"
	}
	filter := p.divertedBy
	if filter == "" && (resp.StatusCode == http.StatusOK || isBlock(resp)) {
		filter = p.proxy
	}
	// A filter sends a page for a person.
	if filter == "" || strings.HasPrefix(strings.TrimSpace(string(body)), "{") {
		return &finding{fault.New(fault.Target, fault.BadReply, err), check}
	}
	return p.blocked(filter, resp, err)
}

func (p *probe) wanted() string {
	if p.purpose == forKeys {
		return "a set of keys"
	}
	return "a discovery document"
}

func (p *probe) blocked(by fault.Hop, resp *http.Response, err error) *finding {
	cause, check := fault.BadReply, "whether the proxy serves a block page for "+p.host+", and have it allow that host"
	if p.divertedBy != "" {
		check = "whether " + p.host + " is the proxy's block page, and have the proxy allow the host that redirected there"
	}
	if resp.StatusCode == http.StatusForbidden {
		cause = fault.ProxyForbidden
	}
	if c := p.result.Certificate; c != nil {
		check += ". If " + c.Issuer + " is not the proxy's CA, the page is the target's: check the issuer's URL"
	}
	return &finding{fault.New(by, cause, err), check}
}

func (p *probe) redirect(location string) error {
	to, err := p.url.Parse(location)
	switch {
	case err != nil || location == "" || !isWeb(to):
		return errors.New("it redirects to no http or https URL")
	case p.redirects == maxRedirects:
		return fmt.Errorf("it redirects more than %d times", maxRedirects)
	}
	next := visit{to, p.errand}
	next.redirects++
	if next.divertedBy == "" && !strings.EqualFold(to.Hostname(), p.url.Hostname()) {
		next.divertedBy = p.proxy
	}
	p.next = append(p.next, next)
	return nil
}

func isWeb(u *url.URL) bool { return (u.Scheme == "http" || u.Scheme == "https") && u.Host != "" }

// checkDiscovery requires only the keys: Kubernetes's own issuer has no more endpoints.
// The authorization endpoint is the browser's to reach.
func (p *probe) checkDiscovery(body []byte) error {
	var document struct {
		Issuer   string `json:"issuer"`
		Keys     string `json:"jwks_uri"`
		Token    string `json:"token_endpoint"`
		UserInfo string `json:"userinfo_endpoint"`
	}
	switch {
	case json.Unmarshal(body, &document) != nil || document.Issuer == "":
		return errors.New("what came with the 200 is not a discovery document")
	case strings.Contains(document.Issuer, "{tenantid}"):
		p.note("the issuer is a pattern for many tenants; a client that compares it, as kube-apiserver does, needs one tenant's URL")
	case strings.TrimSuffix(document.Issuer, "/") != p.issuer:
		return fmt.Errorf("the document's issuer is %s, not %s", p.showURL(document.Issuer), p.issuer)
	}
	if document.Keys == "" {
		return errors.New("the discovery document has no jwks_uri")
	}
	for _, endpoint := range [][2]string{{forKeys, document.Keys}, {forToken, document.Token}, {forUserInfo, document.UserInfo}} {
		if u, err := url.Parse(endpoint[1]); err == nil && isWeb(u) {
			p.next = append(p.next, visit{u, errand{purpose: endpoint[0], issuer: p.issuer}})
		} else if endpoint[1] != "" {
			return fmt.Errorf("the discovery document's %s is no http or https URL", endpoint[0])
		}
	}
	return nil
}
