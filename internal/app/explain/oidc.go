package explain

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

// discoveryPath follows an issuer's URL (OpenID Connect Discovery 1.0, section 4).
const discoveryPath = "/.well-known/openid-configuration"

// judgeDiscovery fails all but a document for the issuer that the URL names.
func (p *probe) judgeDiscovery(ctx context.Context, resp *http.Response, body []byte) *finding {
	issuer := p.url.Scheme + "://" + p.url.Host + strings.TrimSuffix(p.url.EscapedPath(), discoveryPath)
	start := time.Now()
	err := p.checkDiscovery(resp, body, issuer)
	if step(ctx, stageOIDC, "the discovery document of "+issuer, start, err); err == nil {
		return nil
	}
	if p.proxy == "" || !p.isBlockPage(resp, body) {
		return &finding{fault.New(fault.Target, fault.BadReply, err), "the issuer's URL: it must be the very one that the provider calls itself, path included"}
	}
	cause, check := fault.BadReply, "whether the proxy serves a block page for "+p.host+", and have it allow that host"
	if resp.StatusCode == http.StatusForbidden {
		cause = fault.ProxyForbidden
	}
	if c := p.report.Certificate; c != nil {
		check += ". If " + c.Issuer + " is not the proxy's CA, the page is the target's: check the issuer's URL"
	}
	return &finding{fault.New(p.proxy, cause, err), check}
}

// checkDiscovery asks only for what every client needs: Kubernetes's own issuer has no more endpoints.
func (p *probe) checkDiscovery(resp *http.Response, body []byte, issuer string) error {
	var document struct {
		Issuer string `json:"issuer"`
		Keys   string `json:"jwks_uri"`
	}
	switch {
	case resp.StatusCode != http.StatusOK:
		return fmt.Errorf("%s came in place of a discovery document", statusOf(resp))
	case json.Unmarshal(body, &document) != nil || document.Issuer == "":
		return errors.New("what came with the 200 is not a discovery document")
	case strings.TrimSuffix(document.Issuer, "/") != issuer:
		return fmt.Errorf("the document's issuer is %s, not %s", p.showURL(document.Issuer), issuer)
	}
	if keys, err := url.Parse(document.Keys); err != nil || keys.Host == "" {
		return errors.New("the discovery document has no jwks_uri")
	}
	return nil
}

// isBlockPage holds for what filters send: a page for a person, or a redirect to another host.
func (p *probe) isBlockPage(resp *http.Response, body []byte) bool {
	if isRedirect(resp) {
		to, err := url.Parse(resp.Header.Get("Location"))
		return err == nil && to.Host != "" && !strings.EqualFold(to.Hostname(), p.host)
	}
	return (resp.StatusCode == http.StatusOK || isBlock(resp)) && !strings.HasPrefix(strings.TrimSpace(string(body)), "{")
}
