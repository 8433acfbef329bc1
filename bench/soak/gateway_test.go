//go:build soak

package soak

import (
	"errors"
	"io"
	"net/http"
	"strings"
	"syscall"
	"time"

	"github.com/kegress/kegress/bench/internal/lab"
	"github.com/kegress/kegress/bench/internal/process"
)

type gateway struct {
	lab     *lab.Lab
	process *process.Process
}

func (g *gateway) start() (err error) {
	g.process, err = g.lab.StartGateway()
	return err
}

func (g *gateway) faults() []fault {
	return []fault{
		{"gateway", always(func() { g.process.Kill() }), g.start},
		{"hung gateway", always(func() { g.process.Signal(syscall.SIGSTOP) }), always(func() { g.process.Signal(syscall.SIGCONT) })},
	}
}

// gatewayIsUsed fails while new streams go by plain Konnectivity, which would hide a gateway that never returns.
func (s *soak) gatewayIsUsed() error {
	reply, err := (&http.Client{Timeout: time.Second, Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + s.proxy.Admin + "/metrics")
	if err != nil {
		return err
	}
	defer reply.Body.Close()
	text, err := io.ReadAll(reply.Body)
	if err == nil && !strings.Contains(string(text), "\nkegress_gateway_up 1\n") {
		return errors.New("the gateway is not in use")
	}
	return err
}
