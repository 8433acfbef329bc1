package kube

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/spf13/pflag"
)

// Agents is how Konnectivity's agents reach their servers.
type Agents struct {
	Host string
	Port uint16
	// Env has their proxy variables, among others.
	Env map[string]string
}

// Agents reads that from their DaemonSet.
func (c *Client) Agents(ctx context.Context, namespace, name string) (Agents, error) {
	body, err := c.get(ctx, errors.New("it does not exist"), "apis/apps/v1/namespaces", namespace, "daemonsets", name)
	if err != nil {
		return Agents{}, err
	}
	var set struct {
		Spec struct {
			Template struct {
				Spec struct {
					Containers []struct {
						Command, Args []string
						Env           []struct{ Name, Value string }
					}
				}
			}
		}
	}
	if err := json.Unmarshal(body, &set); err != nil {
		return Agents{}, fmt.Errorf("the API server's answer: %w", err)
	}
	for _, container := range set.Spec.Template.Spec.Containers {
		a, flags := Agents{Env: map[string]string{}}, pflag.NewFlagSet("", pflag.ContinueOnError)
		flags.SetOutput(io.Discard)
		flags.ParseErrorsAllowlist.UnknownFlags = true
		flags.StringVar(&a.Host, "proxy-server-host", "", "")
		flags.Uint16Var(&a.Port, "proxy-server-port", 8091, "")
		if flags.Parse(slices.Concat(container.Command, container.Args)) != nil || a.Host == "" {
			continue
		}
		for _, v := range container.Env {
			a.Env[v.Name] = v.Value
		}
		return a, nil
	}
	return Agents{}, errors.New("none of its containers has a --proxy-server-host and a --proxy-server-port that can be read")
}
