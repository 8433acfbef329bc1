package lab

import (
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"time"
)

// settle waits until each running server has the agents that it should.
func (t *Tunnel) settle() error {
	for _, r := range t.Servers {
		if !running(r.process) {
			continue
		}
		// A server counts an agent just before it uses it, and an agent that looks
		// for another server is briefly counted twice. So one match is not enough.
		matches := 0
		if err := r.process.Await(func() error {
			if err := r.hasItsAgents(); err != nil {
				matches = 0
				return err
			}
			if matches++; matches < 2 {
				return errors.New("its agents still come and go")
			}
			return nil
		}); err != nil {
			return errors.Join(err, t.deadAgents())
		}
	}
	return t.deadAgents()
}

// deadAgents names the agents that ended by themselves, as one does that is given a flag that it lacks.
func (t *Tunnel) deadAgents() (err error) {
	for _, a := range t.allAgents() {
		if p := a.process; p != nil && p.Exited(0) && p.ExitCode() >= 0 {
			err = errors.Join(err, fmt.Errorf("the agent %s exited with %d; its output ends:\n%s", a.Name, p.ExitCode(), p.LogEnd()))
		}
	}
	return err
}

func (r *Replica) hasItsAgents() error {
	want := 0
	for _, a := range r.tunnel.allAgents() {
		if a.belongsOn(r) {
			want++
		}
	}
	// Readiness looks only at the first strategy.
	wantReady := want > 0
	if a := r.tunnel.ControlPlaneAgent; a != nil {
		wantReady = a.belongsOn(r)
	}
	status, _, err := get("http://" + r.health + "/readyz")
	if err != nil {
		return err
	}
	if ready := status == http.StatusOK; ready != wantReady {
		return fmt.Errorf("the readiness of %s is still %t", r.Name, ready)
	}
	got, err := r.metric(`grpc_connections{service_method="Connect"}`)
	if err == nil && got != want {
		return fmt.Errorf("%s has %d agents, not %d", r.Name, got, want)
	}
	return err
}

// metric is zero for one that the server has not set yet.
func (r *Replica) metric(name string) (value int, err error) {
	_, page, err := get("http://" + r.admin + "/metrics")
	if _, rest, found := strings.Cut(page, "\nkonnectivity_network_proxy_server_"+name+" "); found {
		_, err = fmt.Sscan(rest, &value)
	}
	return value, err
}

var oneShot = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}, Timeout: 5 * time.Second}

func get(url string) (status int, body string, err error) {
	resp, err := oneShot.Get(url)
	if err != nil {
		return 0, "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return resp.StatusCode, string(text), err
}
