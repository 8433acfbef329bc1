package rollout

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"slices"
	"time"

	core "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kegress/kegress/internal/app/inject"
	"github.com/kegress/kegress/proxy"
)

const (
	// nodePatience lets the agents find a new kube-apiserver's Konnectivity server, and an old proxy drain.
	nodePatience = 90 * time.Second
	nodeTimeout  = 10 * time.Second
	// maxNodes are tried, since one may be lost and still count as ready.
	maxNodes = 3
	// localKubeconfig is HyperShift's Secret for the containers of kube-apiserver's own pod.
	localKubeconfig = "localhost-kubeconfig"
)

// reach is how a pod of kube-apiserver fares with its cluster's nodes.
type reach struct {
	// addresses are those of the node that has answered.
	addresses []core.NodeAddress
	// failure is empty if one has. untried is set if none is ready.
	failure string
	untried bool
}

// tryNodes has kube-apiserver ask a kubelet for its health. It returns an error only if that could not be tried.
func (p *plane) tryNodes(ctx context.Context, server pod) (r reach, _ error) {
	ctx, cancel := context.WithTimeout(ctx, loginTimeout)
	defer cancel()
	hosted, err := p.connectTo(ctx, server)
	var nodes core.NodeList
	if err == nil {
		err = hosted.Get().Resource("nodes").Param("limit", "100").Do(ctx).Into(&nodes)
	}
	if err != nil {
		return r, fmt.Errorf("a node cannot be tried from %s: %w", server.Name, err)
	}
	ready := slices.DeleteFunc(nodes.Items, func(node core.Node) bool {
		return !slices.ContainsFunc(node.Status.Conditions, func(c core.NodeCondition) bool {
			return c.Type == core.NodeReady && c.Status == core.ConditionTrue
		})
	})
	r = reach{failure: "its cluster has no ready node", untried: true}
	for _, node := range ready[:min(len(ready), maxNodes)] {
		call, cancel := context.WithTimeout(ctx, nodeTimeout)
		err := hosted.Get().Resource("nodes").Name(node.Name).SubResource("proxy", "healthz").MaxRetries(0).Do(call).Error()
		cancel()
		if err == nil {
			return reach{addresses: node.Status.Addresses}, nil
		}
		r = reach{failure: fmt.Sprintf("%s does not reach the node %s: %v", server.Name, node.Name, err)}
	}
	return r, ctx.Err()
}

// connectTo lasts until ctx ends. It takes only the kubeconfig's own bytes, so that runs no program and reads no file here.
func (p *plane) connectTo(ctx context.Context, server pod) (*api, error) {
	var secret core.Secret
	if err := p.get(ctx, &secret, pathOf(server.Namespace, "secrets"), localKubeconfig); apierrors.IsNotFound(err) {
		return nil, refusal{err}
	} else if err != nil {
		return nil, err
	}
	unreadable := refuse("the Secret %s has no kubeconfig with a server, a port and a user", localKubeconfig)
	file, err := clientcmd.Load(secret.Data["kubeconfig"])
	if err != nil || file.Contexts[file.CurrentContext] == nil {
		return nil, unreadable
	}
	chosen := file.Contexts[file.CurrentContext]
	cluster, user := file.Clusters[chosen.Cluster], file.AuthInfos[chosen.AuthInfo]
	if cluster == nil || user == nil {
		return nil, unreadable
	}
	at, err := url.Parse(cluster.Server)
	if err != nil || at.Port() == "" {
		return nil, unreadable
	}
	address, err := p.forward(ctx, server.Pod, at.Port())
	if err != nil {
		return nil, err
	}
	return connect(&rest.Config{
		Host:           "https://" + address,
		BearerToken:    user.Token,
		WarningHandler: rest.NoWarnings{},
		Proxy:          http.ProxyURL(nil), // which also keeps its transport out of client-go's cache
		TLSClientConfig: rest.TLSClientConfig{
			ServerName: at.Hostname(), CAData: cluster.CertificateAuthorityData, CertData: user.ClientCertificateData, KeyData: user.ClientKeyData,
		},
	})
}

// carries reports whether one of the proxy's pods has a stream from a pod of kube-apiserver to a node, which that keeps for its next call.
func (p *plane) carries(ctx context.Context, by, server pod, node []core.NodeAddress) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, nodeTimeout)
	defer cancel()
	address, err := p.forward(ctx, by.Pod, fmt.Sprint(inject.ProxyAdminPort))
	if err != nil {
		return false, err
	}
	request, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+"/connections", nil) // the address is ours
	resp, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
	if err != nil {
		return false, err
	}
	defer resp.Body.Close()
	const maxList = 8 << 20 // for as many as --max-connections allows
	var streams []proxy.Connection
	if err := json.NewDecoder(io.LimitReader(resp.Body, maxList)).Decode(&streams); err != nil {
		return false, fmt.Errorf("the connections of %s: %w", by.Name, err)
	}
	return slices.ContainsFunc(streams, func(s proxy.Connection) bool {
		from, _, _ := net.SplitHostPort(s.Client)
		to, _, _ := net.SplitHostPort(s.Target)
		return s.Received > 0 &&
			slices.ContainsFunc(server.Status.PodIPs, func(own core.PodIP) bool { return own.IP == from }) &&
			slices.ContainsFunc(node, func(own core.NodeAddress) bool { return own.Address == to })
	}), nil
}

// nodesBefore says why no node answers a kube-apiserver that the rollout has yet to touch, or "" if one does.
func (p *plane) nodesBefore(ctx context.Context, servers []pod) (why string, _ error) {
	i := slices.IndexFunc(servers, func(pod pod) bool { return pod.isAPIServer() && pod.ready() })
	if i < 0 {
		return "no pod of kube-apiserver is ready", nil
	}
	var r reach
	err := persist(ctx, func() (err error) {
		r, err = p.tryNodes(ctx, servers[i])
		return err
	})
	if err != nil && !lasts(err) { // and so it is this control plane's own trouble
		return err.Error(), ctx.Err()
	}
	return r.failure, err
}

// needsNode keeps kube-apiserver's pods as they are while a renewed one could not be tried. It returns no State if one can.
func (p *plane) needsNode(ctx context.Context, due []pod) (Result, error) {
	if p.progress.NodeAnswers || !p.want.HasProxy() {
		return Result{}, nil
	}
	why, err := p.nodesBefore(ctx, due)
	if err != nil {
		return Result{}, err
	} else if why != "" {
		return Result{State: Blocked, Why: "kube-apiserver is not renewed until a node answers it: " + why}, nil
	}
	p.progress.NodeAnswers = true
	return busy("a node answers"), p.save(ctx)
}

// weighNodes checks each pod of kube-apiserver that is new, or has a new proxy. It returns no State once all have been seen
// to reach a node through that.
func (p *plane) weighNodes(ctx context.Context, pinned inject.Features) (Result, error) {
	proxies := where(p.pods, func(pod pod) bool { return pod.isProxy() && pod.ready() })
	unsettled := func(pod pod) bool { return !pod.sidecars.Has(pinned) }
	if !pinned.HasProxy() || !p.progress.NodeAnswers || len(proxies) == 0 || slices.ContainsFunc(proxies, unsettled) {
		return Result{}, nil
	}
	i := slices.IndexFunc(p.pods, func(pod pod) bool {
		changed := p.isNew(pod) || slices.ContainsFunc(proxies, p.isNew)
		return pod.isAPIServer() && pod.runsKegress() && changed && pod.ready() && !slices.Contains(p.progress.Checked, pod.UID)
	})
	if i < 0 {
		return Result{}, nil
	}
	server := p.pods[i]
	r, err := p.tryNodes(ctx, server)
	if err != nil {
		return p.waitFor(err.Error(), Failed), nil
	} else if r.failure != "" {
		return p.judgeFailure(ctx, server, proxies, r, pinned)
	}
	for _, by := range proxies {
		seen, failed := p.carries(ctx, by, server, r.addresses)
		if seen {
			p.notify(ctx, "NodeReached", server.Name+" reaches a node through "+by.Name)
			return p.noteChecked(ctx, server)
		}
		err = errors.Join(err, failed)
	}
	why := server.Name + " reaches a node, but is not seen to do so through kegress"
	if err != nil {
		why += ": " + err.Error()
	}
	return p.waitFor(why, Failed), nil
}

// judgeFailure puts a control plane back only if its nodes answered before, and still answer any pod that goes straight to Konnectivity.
func (p *plane) judgeFailure(ctx context.Context, server pod, proxies []pod, r reach, pinned inject.Features) (Result, error) {
	patience := min(nodePatience, p.pace.Timeout)
	young := func(pod pod) bool { return !pod.readyFor(patience, p.now) }
	if !r.untried && (young(server) || slices.ContainsFunc(proxies, young)) {
		return busy(r.failure), nil
	}
	ours := !r.untried
	if straight := where(p.pods, func(pod pod) bool { return pod.isAPIServer() && pod.ready() && !pod.runsKegress() }); ours && len(straight) > 0 {
		why, err := p.nodesBefore(ctx, straight)
		if err != nil {
			return p.waitFor(err.Error(), Failed), nil
		}
		ours = why == ""
	}
	if !ours {
		p.progress.NodeAnswers = false
		p.warn(ctx, "NodeDown", "not because of this rollout, "+r.failure)
		return busy(r.failure), p.save(ctx)
	}
	if again, err := p.tryNodes(ctx, server); err != nil || again.failure == "" { // the nodes may have come back meanwhile
		return busy(r.failure), err
	}
	return p.putBack(ctx, r.failure, *p.undo, pinned)
}
