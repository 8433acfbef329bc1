package inject

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/kegress/kegress/internal/app/config"
)

// pod is what is read of a Pod or its template. All else is left alone by the patch.
type pod struct {
	Metadata *struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		HostNetwork    bool        `json:"hostNetwork"`
		InitContainers []container `json:"initContainers"`
		Containers     []container `json:"containers"`
		Volumes        []named     `json:"volumes"`
	} `json:"spec"`
}

type container struct {
	Name      string                     `json:"name"`
	Image     string                     `json:"image"`
	Command   []string                   `json:"command"`
	Args      []string                   `json:"args"`
	Env       []variable                 `json:"env"`
	Ports     []port                     `json:"ports"`
	Mounts    []named                    `json:"volumeMounts"`
	Resources map[string]json.RawMessage `json:"resources"`
}

type named struct {
	Name string `json:"name"`
}

type variable struct {
	Name  string          `json:"name"`
	Value string          `json:"value,omitempty"`
	From  json.RawMessage `json:"valueFrom,omitempty"`
}

type port struct {
	Name   string `json:"name"`
	Number int    `json:"containerPort"`
}

// sidecar is one of HyperShift's.
type sidecar struct {
	container
	path   string // in the pod
	preset config.Preset
	args   []string
}

// asSidecar goes by the command alone, since the containers have had many names. Kegress's image has all these paths.
func asSidecar(c container, path string) (sidecar, bool) {
	argv := slices.Concat(c.Command, c.Args)
	for _, preset := range []config.Preset{config.SOCKS5, config.HTTPS} {
		for _, command := range [][]string{{"/usr/bin/control-plane-operator", string(preset)}, {"/usr/bin/" + string(preset)}} {
			if len(c.Command) > 0 && len(argv) >= len(command) && slices.Equal(argv[:len(command)], command) {
				return sidecar{c, path, preset, argv[len(command):]}, true
			}
		}
	}
	return sidecar{}, false
}

func (p *pod) sidecars() (found []sidecar) {
	add := func(list string, containers []container) {
		for i, c := range containers {
			if s, ok := asSidecar(c, fmt.Sprintf("/spec/%s/%d", list, i)); ok {
				found = append(found, s)
			}
		}
	}
	add("initContainers", p.Spec.InitContainers)
	add("containers", p.Spec.Containers)
	return found
}

func (c container) sets(name string) bool {
	return slices.ContainsFunc(c.Env, func(v variable) bool { return v.Name == name })
}

var metricsVariable = config.EnvName("metrics-address")

// freePorts returns those that deploy/monitoring scrapes. The numbers are far from any that a control plane uses.
func (p *pod) freePorts() (free []port) {
	var taken []port
	for _, c := range slices.Concat(p.Spec.InitContainers, p.Spec.Containers) {
		taken = append(taken, c.Ports...)
	}
	number := 18090
	for _, name := range []string{"kegress-metrics", "kegress-second"} {
		for number++; slices.ContainsFunc(taken, func(t port) bool { return t.Number == number }); {
			number++
		}
		if !slices.ContainsFunc(taken, func(t port) bool { return t.Name == name }) {
			free = append(free, port{name, number})
		}
	}
	return free
}

// monitorsOf gives each URL to the sidecar that the OAuth server would use for it. Other pods make no logins.
func (p *pod) monitorsOf(s sidecar, all []sidecar, urls []string) []string {
	if p.Metadata == nil || p.Metadata.Labels["app"] != "oauth-openshift" {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(urls), func(url string) bool {
		wanted := config.SOCKS5
		if strings.HasPrefix(strings.ToLower(url), "http") {
			wanted = config.HTTPS
		}
		return s.preset != wanted && slices.ContainsFunc(all, func(other sidecar) bool { return other.preset == wanted })
	})
}
