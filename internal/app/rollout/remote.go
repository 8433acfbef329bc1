package rollout

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"

	core "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/portforward"
	"k8s.io/client-go/tools/remotecommand"
	"k8s.io/client-go/transport/spdy"
	"k8s.io/streaming/pkg/httpstream"
)

// Both ways into a pod go by its kubelet, so no NetworkPolicy of the control plane stands in their way.
// Like kubectl, they try a WebSocket first, and then SPDY.

// maxOutput bounds what is read of a log or a command.
const maxOutput = 256 << 10

func needsSPDY(err error) bool {
	return httpstream.IsUpgradeFailure(err) || httpstream.IsHTTPSProxyError(err)
}

// exec returns a command's standard output.
func (a *api) exec(ctx context.Context, pod *core.Pod, container string, command ...string) (string, error) {
	request := a.Post().AbsPath(pathOf(pod.Namespace, "pods"), pod.Name, "exec").Param("container", container).Param("stdout", "true")
	for _, word := range command {
		request.Param("command", word)
	}
	byWebSocket, webSocketErr := remotecommand.NewWebSocketExecutor(a.config, http.MethodGet, request.URL().String())
	bySPDY, spdyErr := remotecommand.NewSPDYExecutor(a.config, http.MethodPost, request.URL())
	executor, err := remotecommand.NewFallbackExecutor(byWebSocket, bySPDY, needsSPDY)
	if err := errors.Join(webSocketErr, spdyErr, err); err != nil {
		return "", err
	}
	var out capped
	err = executor.StreamWithContext(ctx, remotecommand.StreamOptions{Stdout: &out})
	if ctx.Err() != nil {
		return "", ctx.Err() // and out may still be written to
	}
	return out.text.String(), err
}

type capped struct{ text strings.Builder }

func (c *capped) Write(p []byte) (int, error) {
	c.text.Write(p[:min(len(p), maxOutput-c.text.Len())])
	return len(p), nil
}

// forward makes a pod's port reachable at an address on loopback, until ctx ends.
func (a *api) forward(ctx context.Context, pod *core.Pod, port string) (address string, _ error) {
	config := rest.CopyConfig(a.config)
	config.Wrap(func(next http.RoundTripper) http.RoundTripper { // these dialers take no context
		return roundTripper(func(r *http.Request) (*http.Response, error) { return next.RoundTrip(r.WithContext(ctx)) })
	})
	url := a.Post().AbsPath(pathOf(pod.Namespace, "pods"), pod.Name, "portforward").URL()
	byWebSocket, webSocketErr := portforward.NewSPDYOverWebsocketDialerForStreaming(url, config)
	transport, upgrader, spdyErr := spdy.RoundTripperFor(config)
	if err := errors.Join(webSocketErr, spdyErr); err != nil {
		return "", err
	}
	bySPDY := spdy.NewDialerForStreaming(upgrader, &http.Client{Transport: transport}, http.MethodPost, url)
	dialer := portforward.NewFallbackDialerForStreaming(byWebSocket, bySPDY, needsSPDY)
	ready := make(chan struct{})
	forwarder, err := portforward.NewOnAddressesForStreaming(dialer, []string{"127.0.0.1"}, []string{":" + port}, ctx.Done(), ready, nil, io.Discard)
	if err != nil {
		return "", err
	}
	ended := make(chan error, 1)
	go func() { ended <- forwarder.ForwardPorts() }()
	select {
	case <-ready:
	case err := <-ended:
		return "", errors.Join(err, ctx.Err())
	case <-ctx.Done():
		return "", ctx.Err()
	}
	ports, err := forwarder.GetPorts()
	if err != nil {
		return "", err
	}
	return fmt.Sprint("127.0.0.1:", ports[0].Local), nil
}
