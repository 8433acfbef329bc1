package inject

import "strings"

// Stamp is an annotation of each pod that the webhook has changed. It has a digest of what that pod was given.
const Stamp = "kegress-injected"

// stamp covers only what reaches p's own sidecars, so that no other change renews it. It is empty if p is to have none of kegress's.
// A tenant's providers are no part of it: HyperShift renews the OAuth pods itself when they change.
func (f Features) stamp(p *Pod) string {
	switch {
	case p.IsAPIServer() && f.HasProxy(): // and so no upgrade renews it
		return Features{KubeAPIServer: f.KubeAPIServer}.Digest()
	case p.IsProxy() && f.HasProxy():
		return f.ProxyStamp()
	}
	own := Features{Image: f.Image, Metrics: unlessZero(f.Metrics), MemoryLimit: unlessZero(f.MemoryLimit)}
	if len(p.sidecars()) == 0 {
		if p.cloudController(f) < 0 {
			return ""
		}
		return own.Digest()
	}
	own.Gateway = unlessZero(f.Gateway)
	if strings.HasPrefix(valueOf(f.Gateway), "tls://") {
		own.GatewayName = unlessZero(f.GatewayName)
	}
	if len(valueOf(f.DirectAllow)) > 0 {
		own.DirectAllow = f.DirectAllow
	}
	if p.MakesLogins() && len(valueOf(f.Monitor)) > 0 {
		own.Monitor = f.Monitor
		own.MonitorCA = unlessZero(f.MonitorCA)
	}
	own.Flags = map[string]values{}
	for name, given := range f.Flags {
		if len(given) > 0 {
			own.Flags[name] = given
		}
	}
	return own.Digest()
}

func unlessZero[T comparable](p *T) *T {
	var zero T
	if valueOf(p) == zero {
		return nil
	}
	return p
}

// Stamp returns the pod's, or "" if the webhook has not changed it.
func (p *Pod) Stamp() string { return valueOf(p.Metadata).Annotations[Stamp] }

// Has reports whether p's sidecars are as f would make them. It goes by the stamp alone, since another
// webhook may have changed their images. A digest of all of f, which is what older pods have, says the same.
func (p *Pod) Has(f Features) bool {
	want := f.stamp(p)
	return p.Stamp() == want || want != "" && p.Stamp() == f.Digest()
}
