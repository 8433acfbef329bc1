package inject

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	admission "k8s.io/api/admission/v1"
	apps "k8s.io/api/apps/v1"
	core "k8s.io/api/core/v1"
	meta "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// With the key kube-apiserver, a control plane has a *proxy*: a Deployment of kegress, and its Service. kube-apiserver's
// pods get no container, which could keep them from starting, but two addresses for the Konnectivity server's name. They
// dial the second, which is the server's own, whenever the first refuses.
const (
	// APIServerApp is the label "app" of kube-apiserver's pods.
	APIServerApp = "kube-apiserver"
	// ProxyApp is that of the proxy's, and the name of its objects.
	ProxyApp = "kegress"
	// ProxyPort is the server's.
	ProxyPort = 8090
	// ProxyAdminPort has the probes and /connections.
	ProxyAdminPort = 18091

	serverName = "konnectivity-server-local"
)

// HasProxy reports whether kube-apiserver is to have one.
func (f Features) HasProxy() bool { return valueOf(f.KubeAPIServer) }

// IsAPIServer reports whether p is kube-apiserver's.
func (p *Pod) IsAPIServer() bool { return valueOf(p.Metadata).Labels["app"] == APIServerApp }

// IsProxy reports whether p is one of the proxy's.
func (p *Pod) IsProxy() bool { return valueOf(p.Metadata).Labels["app"] == ProxyApp && p.Stamp() != "" }

// ProxyAddress returns the one that a pod dials in the server's place, or "".
func ProxyAddress(pod *core.Pod) string {
	if i := slices.IndexFunc(pod.Spec.HostAliases, namesServer); i >= 0 && pod.Annotations[Stamp] != "" {
		return pod.Spec.HostAliases[i].IP
	}
	return ""
}

func namesServer(alias core.HostAlias) bool { return slices.Contains(alias.Hostnames, serverName) }

// forProxy returns the features that reach the proxy. The others are for logins: a memory limit would refuse
// kube-apiserver's calls, and a route or a fallback would send them elsewhere.
func (f Features) forProxy() Features {
	own := Features{Image: f.Image, KubeAPIServer: new(true), Metrics: unlessZero(f.Metrics), Flags: map[string]values{}}
	if valueOf(f.Gateway) == "attached" { // any other needs a resolver
		own.Gateway = f.Gateway
	}
	for name, given := range f.Flags {
		ofGateway := name == "gateway-exclude" && own.Gateway != nil
		if len(given) > 0 && (ofGateway || slices.Contains([]string{"tls-min-version", "tls-cipher-suites", "log-level", "log-format"}, name)) {
			own.Flags[name] = given
		}
	}
	return own
}

// ProxyStamp is the [Stamp] of the proxy's pods.
func (f Features) ProxyStamp() string { return f.forProxy().Digest() }

// ProxyContainer returns the proxy's command line. It dials only these addresses from the management network.
// A newer controller keeps it for images that are pinned too, so those must know each flag.
func (f Features) ProxyContainer(direct []netip.Addr) core.Container {
	own := f.forProxy()
	args := []string{
		fmt.Sprint("--listen=tls://:", ProxyPort),
		"--listen-cert-path=/etc/konnectivity/server/tls.crt",
		"--listen-key-path=/etc/konnectivity/server/tls.key",
		"--listen-client-ca-path=/etc/konnectivity/proxy-ca/ca.crt",
		fmt.Sprint("--admin-address=:", ProxyAdminPort),
		"--disable-resolver",
		"--stall-timeout=0s",
		"--gateway-wait=6s", // beyond a session's pause for a frozen server, and within a webhook's usual timeout
		"--shutdown-delay=5s",
		"--drain-timeout=1m",
	}
	for _, address := range direct {
		args = append(args, "--rule="+address.String()+"=direct")
	}
	c := core.Container{Name: ownContainer, Image: f.Image, Command: []string{"/usr/bin/kegress", "serve"}, Args: append(args, own.arguments()...)}
	for _, v := range own.environment(nil) {
		c.Env = append(c.Env, core.EnvVar{Name: v.Name, Value: v.Value})
	}
	return c
}

// aliasesFor returns the patch for a pod of kube-apiserver. It fails unless the proxy is ready.
func aliasesFor(ctx context.Context, read Reader, namespace string, p *Pod, f Features) ([]operation, error) {
	if !f.HasProxy() {
		return nil, nil
	}
	var proxy apps.Deployment
	if err := readInto(ctx, read, &proxy, "apis/apps/v1/namespaces", namespace, "deployments", ProxyApp); err != nil {
		return nil, fmt.Errorf("the Deployment %s: %w", ProxyApp, err)
	}
	if proxy.Status.AvailableReplicas == 0 || proxy.DeletionTimestamp != nil {
		return nil, fmt.Errorf("the Deployment %s is not ready", ProxyApp)
	}
	if p.Stamp() == "" && slices.ContainsFunc(p.Spec.HostAliases, namesServer) {
		return nil, errors.New("it has a host alias of its own for " + serverName)
	}
	aliases := slices.DeleteFunc(slices.Clone(p.Spec.HostAliases), namesServer) // which a restored pod has
	for _, name := range []string{ProxyApp, serverName} {
		var service core.Service
		if err := readInto(ctx, read, &service, "api/v1/namespaces", namespace, "services", name); err != nil {
			return nil, fmt.Errorf("the Service %s: %w", name, err)
		}
		if _, err := netip.ParseAddr(service.Spec.ClusterIP); err != nil || service.DeletionTimestamp != nil {
			return nil, fmt.Errorf("the Service %s has no lasting address", name)
		}
		aliases = append(aliases, core.HostAlias{IP: service.Spec.ClusterIP, Hostnames: []string{serverName}})
	}
	patch := setIn("/metadata/annotations", p.Metadata.Annotations, map[string]string{Stamp: f.stamp(p)})
	// Without this, or "multi on" in the image's host.conf, glibc's resolver returns only the first alias.
	const multi = "RESOLV_MULTI"
	if i := slices.IndexFunc(p.Spec.Containers, func(c container) bool { return c.Name == APIServerApp && !c.sets(multi) }); i >= 0 {
		patch = append(patch, appendTo(fmt.Sprintf("/spec/containers/%d/env", i), p.Spec.Containers[i].Env, []variable{{Name: multi, Value: "on"}})...)
	}
	return append(patch, add("/spec/hostAliases", aliases)), nil
}

// guardService refuses the deletion of the proxy's Service while that is pinned. A Service without pods refuses a dial,
// but an address without a Service answers nothing, and kube-apiserver would wait for it.
func (w *webhook) guardService(ctx context.Context, r *admission.AdmissionRequest) *admission.AdmissionResponse {
	allowed := &admission.AdmissionResponse{UID: r.UID, Allowed: true}
	if r.Name != ProxyApp {
		return allowed
	}
	ctx, cancel := context.WithTimeout(ctx, readTimeout)
	defer cancel()
	var namespace meta.PartialObjectMetadata
	if readInto(ctx, w.read, &namespace, "api/v1/namespaces", r.Namespace) != nil || namespace.DeletionTimestamp != nil {
		return allowed
	}
	if f, err := Pinned(ctx, w.read, namespace.Annotations[RolledOut]); err != nil || !f.HasProxy() {
		return allowed
	}
	why := "kube-apiserver dials this Service's address, and would hang without it; run kegress-inject rollback " + r.Namespace
	return &admission.AdmissionResponse{UID: r.UID, Result: &meta.Status{Message: why}}
}
