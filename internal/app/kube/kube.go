// Package kube reads the few objects that kegress needs from an API server. It uses client-go for the
// kubeconfig and its credentials only; the typed clientset would double the binary.
package kube

import (
	"bytes"
	"cmp"
	"context"
	"crypto/tls"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/netip"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"sync"
	"time"

	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/clientcmd"

	"github.com/kegress/kegress/internal/base/watch"
	"github.com/kegress/kegress/internal/core/secrets"
	"github.com/kegress/kegress/resolver"
)

const (
	maxService = 2 << 20
	// Answers larger than usualService are read one at a time.
	usualService = 32 << 10
	maxHead      = 16 << 10
)

// Client reads its kubeconfig at the first request and whenever that has
// changed, so the file may come late and its credentials may rotate.
type Client struct {
	// Kubeconfig is a path, or several as in KUBECONFIG.
	Kubeconfig string
	// OwnCluster is the pod's own, by its service account, if Kubeconfig is empty.
	OwnCluster bool
	Profile    secrets.Profile

	mu    sync.Mutex
	api   watch.Value[api]
	large sync.Mutex
}

type api struct {
	cert, ca  secrets.PEM
	base      *url.URL
	transport http.RoundTripper
}

// Check reads the kubeconfig without asking the API server anything.
func (c *Client) Check() error {
	_, err := c.current()
	return err
}

// Warnings lists what keeps the kubeconfig's certificates from working now.
func (c *Client) Warnings(now time.Time) []string {
	a, err := c.current()
	if err != nil {
		return nil
	}
	return slices.Concat(a.cert.Warnings("the kubeconfig's client certificate", secrets.Client, now), a.ca.Warnings("the kubeconfig's CA", secrets.Roots, now))
}

// current keeps the last good state if the files have turned bad.
func (c *Client) current() (*api, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.api.Load() == nil || c.api.Due() {
		if c.api.Read = c.load; c.api.Reload() != nil && c.api.Load() == nil {
			return nil, fmt.Errorf("kubeconfig %s: %w", cmp.Or(c.Kubeconfig, "is not set"), c.api.Err)
		}
	}
	return c.api.Load(), nil
}

func (c *Client) restConfig(files *watch.Files) (*rest.Config, error) {
	if c.OwnCluster && c.Kubeconfig == "" {
		return rest.InClusterConfig()
	}
	paths := filepath.SplitList(c.Kubeconfig)
	files.Add(paths...)
	rules := &clientcmd.ClientConfigLoadingRules{Precedence: paths}
	if len(paths) == 1 {
		rules.ExplicitPath = paths[0]
	}
	raw, err := rules.Load()
	if err != nil {
		return nil, WithoutContents(err, paths)
	}
	// Not the deferred loader: that would fall back to the management cluster's API.
	return clientcmd.NewDefaultClientConfig(*raw, nil).ClientConfig()
}

func (c *Client) load(files *watch.Files) (*api, error) {
	config, err := c.restConfig(files)
	if err != nil {
		return nil, err
	}
	files.Add(config.CAFile, config.CertFile, config.KeyFile, config.BearerTokenFile)
	config.UserAgent = "kegress"
	base, _, err := rest.DefaultServerUrlFor(config)
	if err != nil {
		return nil, err
	}
	// client-go's own transport would keep a connection open and ping it for ever.
	transport := &http.Transport{Proxy: config.Proxy, IdleConnTimeout: 5 * time.Second, MaxConnsPerHost: 16, TLSHandshakeTimeout: 5 * time.Second, MaxResponseHeaderBytes: maxHead}
	if transport.Proxy == nil {
		transport.Proxy = http.ProxyFromEnvironment
	}
	cert, ca := secrets.PEM{File: config.CertFile, Bytes: config.CertData}, secrets.PEM{File: config.CAFile, Bytes: config.CAData}
	if transport.TLSClientConfig, err = rest.TLSConfigFor(config); err != nil {
		return nil, err
	}
	transport.TLSClientConfig = c.Profile.Apply(transport.TLSClientConfig)
	// client-go passes over some entries of a joined bundle in silence.
	if roots, err := secrets.LoadPool(ca, "its CA"); err == nil {
		transport.TLSClientConfig.RootCAs = roots
	}
	transport.TLSClientConfig.ClientSessionCache = tls.NewLRUClientSessionCache(1)
	wrapped, err := rest.HTTPWrappersForConfig(config, transport)
	return &api{cert, ca, base, wrapped}, err
}

var lineNumber = regexp.MustCompile(`yaml: (line \d+):`)

// WithoutContents replaces an error of client-go's loader, which may quote the
// users and their tokens.
func WithoutContents(loadErr error, paths []string) error {
	for _, path := range paths {
		// Of several files, some may be missing.
		if _, err := os.ReadFile(path); err != nil && (len(paths) == 1 || !errors.Is(err, fs.ErrNotExist)) {
			return err
		}
	}
	if line := lineNumber.FindStringSubmatch(loadErr.Error()); line != nil {
		return fmt.Errorf("it is not valid YAML at %s", line[1])
	}
	return errors.New("it is malformed; kubectl config view tells how")
}

// Service is a [resolver.ServiceLookup].
func (c *Client) Service(ctx context.Context, namespace, name string) (resolver.Service, error) {
	body, err := c.get(ctx, resolver.ErrNoService, "api/v1/namespaces", namespace, "services", name)
	if err != nil {
		return resolver.Service{}, err
	}
	return decode(body)
}

func (c *Client) get(ctx context.Context, notFound error, path ...string) ([]byte, error) {
	api, err := c.current()
	if err != nil {
		return nil, err
	}
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, api.base.JoinPath(path...).String(), nil)
	if err != nil {
		return nil, err
	}
	req.Header.Set("Accept", "application/json")
	resp, err := api.transport.RoundTrip(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(io.LimitReader(resp.Body, usualService))
	if len(body) == usualService {
		c.large.Lock() // its holder has a deadline too
		defer c.large.Unlock()
		body, err = io.ReadAll(io.LimitReader(io.MultiReader(bytes.NewReader(body), resp.Body), maxService+1))
	}
	switch {
	case err != nil:
		return nil, err
	case resp.StatusCode == http.StatusNotFound:
		return nil, notFound
	case resp.StatusCode != http.StatusOK:
		return nil, fmt.Errorf("the API server answered %d %s", resp.StatusCode, http.StatusText(resp.StatusCode))
	case len(body) > maxService:
		return nil, fmt.Errorf("the API server's answer is larger than %d MiB", maxService>>20)
	}
	return body, nil
}

func decode(body []byte) (resolver.Service, error) {
	var object struct {
		Spec struct {
			ClusterIP    string    `json:"clusterIP"`
			ClusterIPs   [2]string `json:"clusterIPs"` // one of each family
			ExternalName string    `json:"externalName"`
		} `json:"spec"`
	}
	if err := json.Unmarshal(body, &object); err != nil {
		return resolver.Service{}, fmt.Errorf("the API server's answer: %w", err)
	}
	ips := object.Spec.ClusterIPs
	if ips[0] == "" {
		ips[0] = object.Spec.ClusterIP
	}
	service := resolver.Service{ExternalName: object.Spec.ExternalName}
	for _, ip := range ips {
		if addr, err := netip.ParseAddr(ip); err == nil { // a headless Service has "None"
			service.ClusterIPs = append(service.ClusterIPs, addr)
		}
	}
	return service, nil
}

// ErrNotFound is for an object, or a kind of object, that the API server does not have.
var ErrNotFound = errors.New("it does not exist")

// Read returns the JSON at a path of the API.
func (c *Client) Read(ctx context.Context, path ...string) ([]byte, error) {
	return c.get(ctx, ErrNotFound, path...)
}
