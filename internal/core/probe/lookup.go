package probe

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/kegress/kegress/internal/base/trace"
	"github.com/kegress/kegress/internal/core/fault"
	"github.com/kegress/kegress/internal/core/names"
	"github.com/kegress/kegress/internal/core/route"
	"github.com/kegress/kegress/tunnel"
)

// secondOpinion asks whether a name that the proxy may not know would resolve without that proxy.
func (p *probe) secondOpinion(ctx context.Context, found *finding) *finding {
	refusal, ok := errors.AsType[*tunnel.StatusError](found.err)
	planned, _ := p.dialer.Names().Plan(p.host)
	if !ok || p.decision.Resolver(planned) != route.ByProxy || p.result.Fallback {
		return found
	}
	unresolved := errors.Is(refusal, tunnel.ErrNoSuchHost) || errors.Is(refusal, tunnel.ErrCannotForward)
	unexplained := found.err.Cause == fault.ProxyFailure && (refusal.Code >= http.StatusInternalServerError || refusal.Code == http.StatusNotFound)
	if !unresolved && !unexplained {
		return found
	}
	start := time.Now()
	resolved, by, err := p.lookup(trace.With(ctx, nil))
	if unexplained && len(resolved.Addrs) == 0 {
		return found // a data plane behind a proxy often knows no public name
	}
	if err == nil && len(resolved.Addrs) == 0 {
		p.note("the agent's node may know the name, but cannot be asked without connecting; if it does, " + p.bypass())
		return found
	}
	trace.Note(ctx, trace.DNS, p.host+", without the proxy", start, err)
	if err != nil {
		if errors.Is(err, fault.NoSuchHost) {
			found.check = "the name's spelling, and the proxy's DNS: " + by + " cannot resolve it either"
		}
		return found
	}
	evidence := fmt.Sprintf("%s resolves %s to %s", by, p.host, resolved.Addrs[0])
	mend := p.bypass()
	if unexplained {
		return &finding{found.err, "the proxy's own log, since it does not say why. But " + evidence + ": if the proxy cannot, " + mend}
	}
	check := "the proxy cannot resolve the name: " + mend
	if errors.Is(refusal, tunnel.ErrCannotForward) {
		check += ". Squid gives the same answer if its parent proxy is down"
	}
	return &finding{fault.Newf(p.proxyHop(), fault.NoSuchHost, "%w; but %s", refusal, evidence), check}
}

// bypass says how to take the target off the proxy.
func (p *probe) bypass() string {
	switch {
	case p.decision.Reason == route.ReasonRule:
		return fmt.Sprintf("take %s out of the --rule for %q", p.host, p.decision.Match)
	case p.decision.Route == route.ManagementProxy:
		return "add " + p.host + " to the sidecar's own NO_PROXY"
	}
	return "add " + p.host + " to NO_PROXY (--no-proxy)"
}

// lookup resolves the target as a route without the proxy would. It dials only
// DNS servers, and returns no address where that is left to the agent.
func (p *probe) lookup(ctx context.Context) (_ names.Resolved, by string, _ error) {
	ctx, cancel := context.WithTimeout(ctx, p.patience)
	defer cancel()
	n := p.dialer.Names()
	resolve, by := n.Remote, "the data plane"
	if resolver, service := n.Plan(p.host); !p.tunnelled() || resolver == route.ByLocalDNS && !service {
		resolve, by = n.Local, "this network's DNS"
	}
	resolved, err := resolve(ctx, p.host)
	return resolved, by, err
}
