package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"github.com/kegress/kegress/bench/internal/pki"
)

// kegress is a running "kegress serve".
type kegress struct {
	proxy  *url.URL
	admin  string
	stop   func()
	exited chan struct{}
	log    strings.Builder // to be read once exited is closed
}

func startKegress(ctx context.Context, t tree, konnectivity net.Addr) (*kegress, error) {
	ca, file := pki.New("compat", false), func(name string) string { return filepath.Join(t.out, name) }
	if err := errors.Join(os.WriteFile(file("ca.crt"), ca.PEM, 0o600), ca.Issue("client").Write(file("client"))); err != nil {
		return nil, err
	}
	proxy, admin, err := freeAddresses()
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, file("kegress"), "serve",
		"--serving-port="+port(proxy), "--admin-address="+admin.String(),
		"--konnectivity-hostname=127.0.0.1", "--konnectivity-port="+port(konnectivity),
		"--ca-cert-path="+file("ca.crt"), "--tls-cert-path="+file("client.crt"), "--tls-key-path="+file("client.key"),
		"--dns-server="+konnectivity.String(), "--rule=127.0.0.1=direct", "--direct-deny=")
	k := &kegress{proxy: &url.URL{Scheme: "http", Host: proxy.String()}, admin: "http://" + admin.String(), exited: make(chan struct{})}
	k.stop = func() { cancel(); <-k.exited }
	cmd.Env, cmd.Stderr = []string{}, &k.log // no KUBECONFIG or HTTP_PROXY of the caller's
	go func() {
		defer close(k.exited)
		err := cmd.Run()
		fmt.Fprint(&k.log, err)
	}()
	return k, nil
}

// freeAddresses is needed since kegress takes no port 0.
func freeAddresses() (a, b net.Addr, _ error) {
	var addresses [2]net.Addr
	for i := range addresses {
		l, err := net.Listen("tcp", "127.0.0.1:0")
		if err != nil {
			return nil, nil, err
		}
		defer l.Close() // held until the end, so that the two differ
		addresses[i] = l.Addr()
	}
	return addresses[0], addresses[1], nil
}

func port(address net.Addr) string {
	_, port, _ := net.SplitHostPort(address.String())
	return port
}
