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
	if len(r.tunnel.gatewayPlaces) > 0 { // a server counts their links as agents
		return r.tunnel.agentsHaveTheirServers()
	}
	got, err := r.Metric(`grpc_connections{service_method="Connect"}`)
	if err == nil && got != want {
		return fmt.Errorf("%s has %d agents, not %d", r.Name, got, want)
	}
	return err
}

func (t *Tunnel) agentsHaveTheirServers() error {
	for _, a := range t.allAgents() {
		if !running(a.process) || !a.frozenSince.IsZero() {
			continue
		}
		want := 0
		for _, r := range t.Servers {
			if running(r.process) && a.belongsOn(r) {
				want++
			}
		}
		if got, err := metric(a.admin, "agent_open_server_connections"); err != nil || got != want {
			return errors.Join(fmt.Errorf("%s has %d servers, not %d", a.Name, got, want), err)
		}
	}
	return nil
}

// Metric returns one of the server's, by the end of its name.
func (r *Replica) Metric(name string) (int, error) { return metric(r.admin, "server_"+name) }

// metric is zero for one that has not been set yet.
func metric(admin, name string) (value int, err error) {
	page, err := get("http://" + admin + "/metrics")
	if _, rest, found := strings.Cut(page, "\nkonnectivity_network_proxy_"+name+" "); found {
		_, err = fmt.Sscan(rest, &value)
	}
	return value, err
}

var oneShot = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DisableCompression: true}, Timeout: 5 * time.Second}

func get(url string) (string, error) {
	resp, err := oneShot.Get(url)
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}
