package route

import (
	"net/netip"

	"github.com/kegress/kegress/internal/core/fault"
)

// ChecksNames reports whether a name must be resolved before it may be given to an agent or a proxy.
func (t *Table) ChecksNames() bool { return len(t.denied) > 0 }

// CheckTarget fails for an address that no target may have.
func (t *Table) CheckTarget(addr netip.Addr) error {
	if network, ok := t.denied.Match(addr); ok {
		return fault.Newf(fault.Kegress, fault.Denied, "%s is in the denied network %s", addr, network)
	}
	return nil
}

// CheckForTenant fails for an address that a tenant must not have dialled from this network.
func (t *Table) CheckForTenant(addr netip.Addr) error {
	_, isPrivate := private.Match(addr)
	_, allowed := t.directAllow.Match(addr)
	if network, denied := t.directDeny.Match(addr); denied {
		return fault.Newf(fault.Kegress, fault.Denied, "%s must not be dialled from this network, since --direct-deny has %s", addr, network)
	} else if isPrivate && !allowed {
		return fault.Newf(fault.Kegress, fault.Denied, "%s is a private address, which is dialled from this network only if --direct-allow lists it", addr)
	}
	return nil
}

// Check fails for an address that a way must not dial: its proxy's, or else its target's.
func (t *Table) Check(way Way, address netip.AddrPort) error {
	addr := address.Addr()
	if way.Proxy == nil {
		if err := t.CheckTarget(addr); err != nil {
			return err
		}
	}
	if _, listed := t.customer.noProxy.MatchAddr(addr, address.Port()); way.NoProxyOnly && !listed {
		return fault.Newf(fault.DNS, fault.LookupFailed, "the name has moved to %s, which NO_PROXY does not list", addr)
	}
	// The operator chooses the proxies, except that in a fallback a tenant does.
	_, denied := t.directDeny.Match(addr)
	if way.Fallback || way.Route == Direct && (way.Ownable || denied) {
		return t.CheckForTenant(addr)
	}
	return nil
}
