package inject

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"

	core "k8s.io/api/core/v1"

	"github.com/kegress/kegress/internal/app/config"
)

// Pod is what is read of a Pod or its template. All else is left alone by the patch.
type Pod struct {
	Metadata *struct {
		Labels      map[string]string `json:"labels"`
		Annotations map[string]string `json:"annotations"`
	} `json:"metadata"`
	Spec struct {
		HostNetwork     bool `json:"hostNetwork"`
		SecurityContext struct {
			RunAsUser *int64 `json:"runAsUser"`
		} `json:"securityContext"`
		InitContainers []container      `json:"initContainers"`
		Containers     []container      `json:"containers"`
		Volumes        []named          `json:"volumes"`
		HostAliases    []core.HostAlias `json:"hostAliases"`
	} `json:"spec"`
}

// ParsePod reads one from JSON.
func ParsePod(text []byte) (p *Pod, err error) {
	if err := json.Unmarshal(text, &p); err != nil || p == nil {
		return nil, fmt.Errorf("it is no pod: %w", cmp.Or(err, errors.New("null")))
	}
	return p, nil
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

func (p *Pod) sidecars() (found []sidecar) {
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

// value returns a variable's, or "".
func (c container) value(name string) (value string) {
	for _, v := range c.Env {
		if v.Name == name {
			value = v.Value
		}
	}
	return value
}

var metricsVariable = config.EnvName("metrics-address")

// freePorts returns those that deploy/monitoring scrapes. The numbers are far from any that a control plane uses.
func (p *Pod) freePorts() (free []port) {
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
