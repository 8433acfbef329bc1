//go:build guest

// Package guest tests the real binary under memory limits of cgroups of version 2, which charge it
// for its sockets and for its own pages. The tests run inside qemu. See "make guest".
package guest

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/kegress/kegress/bench/internal/client"
	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/labtest"
	"github.com/kegress/kegress/bench/internal/process"
	"github.com/kegress/kegress/bench/internal/subject"
)

// disk is where run.sh has put the programs.
var disk = os.Getenv("GUEST_DISK")

// patience bounds each stage of a case, by the guest's clock.
const patience = 3 * time.Minute

func TestMain(m *testing.M) {
	if disk == "" {
		fmt.Println(`these tests run only in the guest that "make guest" starts`)
		os.Exit(1)
	}
	lab.BuiltInProgram = func() (string, error) { return filepath.Join(disk, "kegress-bench"), nil }
	os.Exit(m.Run())
}

// layout is what runs on the node.
type layout struct {
	mode         string
	sidecars     int
	sidecarLimit int64
	// gatewayLimit is 0 for no gateway.
	gatewayLimit int64
	sizes
}

// node is Konnectivity, a target, and each kegress in a container of its own.
type node struct {
	layout
	lab          *lab.Lab
	tunnel       *lab.Tunnel
	target       *target
	loginAddress string
	endpoints    []subject.Endpoint
	gatewayAdmin string
}

// startNode has each container judged when the test ends.
func startNode(t *testing.T, shape layout, sidecarFlags string) *node {
	n := &node{layout: shape, target: startTarget(t)}
	n.lab = labtest.Must(lab.Start(lab.Options{Quiet: true}))(t)
	t.Cleanup(n.lab.Close)
	n.loginAddress = "127.0.0.1:" + n.lab.TunnelPort(lab.HTTPS)
	n.tunnel = labtest.Must(n.lab.StartTunnel(lab.TunnelOptions{
		Mode:         shape.mode,
		Konnectivity: lab.Binaries{Server: filepath.Join(disk, "server")},
		Ports:        map[string]string{n.target.address: n.target.forAgents, n.loginAddress: n.loginAddress},
	}))(t)
	if shape.gatewayLimit > 0 {
		n.startGateway(t)
		sidecarFlags += " --gateway=" + lab.Attached
	}
	for i := range shape.sidecars {
		n.startSidecar(t, fmt.Sprint("sidecar-", i+1), sidecarFlags)
	}
	return n
}

func (n *node) startGateway(t *testing.T) {
	group := newCgroup(t, "gateway", n.gatewayLimit)
	n.gatewayAdmin = "127.0.0.1:" + labtest.Must(process.FreePort())(t)
	gateway := labtest.Must(n.tunnel.Attach(group.program, "gateway", "--admin-address="+n.gatewayAdmin))(t)
	t.Cleanup(func() { group.judge(t, gateway) })
}

func (n *node) startSidecar(t *testing.T, name, flags string) {
	group := newCgroup(t, name, n.sidecarLimit)
	kegress := labtest.Must(subject.Kegress(group.program))(t)
	running := labtest.Must(kegress.Start(subject.At(n.lab, n.tunnel), subject.Settings{Flags: flags}))(t)
	sidecar := running.Endpoints[client.Connect]
	t.Cleanup(func() { group.judge(t, sidecar.Process) })
	n.endpoints = append(n.endpoints, sidecar)
	if n.gatewayLimit == 0 {
		return
	}
	labtest.Check(t, sidecar.Process.Await(func() error {
		if !strings.Contains(sidecar.Process.Log(), "new streams use the gateway") {
			return errors.New("it does not use the gateway")
		}
		return nil
	}))
}

// sessions returns how many the gateway has.
func (n *node) sessions(t *testing.T) int {
	scraper := http.Client{Timeout: patience, Transport: &http.Transport{DisableKeepAlives: true}}
	resp := labtest.Must(scraper.Get("http://" + n.gatewayAdmin + "/metrics"))(t)
	defer resp.Body.Close()
	page := labtest.Must(io.ReadAll(resp.Body))(t)
	_, value, _ := strings.Cut(string(page), "\nkegress_gateway_open_sessions ")
	var sessions int
	labtest.Must(fmt.Sscan(value, &sessions))(t)
	return sessions
}
