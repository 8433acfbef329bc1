package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/proxy"
)

// pod is what is read of a Pod or its template. All else is left alone by the patch.
type pod struct {
	Metadata *struct {
		Labels map[string]string `json:"labels"`
	} `json:"metadata"`
	Spec struct {
		HostNetwork    bool        `json:"hostNetwork"`
		InitContainers []container `json:"initContainers"`
		Containers     []container `json:"containers"`
	} `json:"spec"`
}

type container struct {
	Name    string     `json:"name"`
	Image   string     `json:"image"`
	Command []string   `json:"command"`
	Args    []string   `json:"args"`
	Env     []variable `json:"env"`
	Ports   []port     `json:"ports"`
}

type variable struct {
	Name  string `json:"name"`
	Value string `json:"value"`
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

// operation is one of a JSON patch (RFC 6902). An "add" also replaces.
type operation struct {
	Op    string          `json:"op"`
	Path  string          `json:"path"`
	Value json.RawMessage `json:"value"`
}

func add[T any](path string, value T) operation {
	text, _ := json.Marshal(value) // these are strings and numbers
	return operation{"add", path, text}
}

func appendTo[T any](path string, have, more []T) (patch []operation) {
	if len(have) == 0 && len(more) > 0 {
		return []operation{add(path, more)}
	}
	for _, item := range more {
		patch = append(patch, add(path+"/-", item))
	}
	return patch
}

// patchPod returns no patch for a pod without sidecars, or one that has been patched.
// It fails, for the whole pod, if it does not know that kegress would start.
func patchPod(text []byte, f features) (patch []operation, err error) {
	var p pod
	if err := json.Unmarshal(text, &p); err != nil {
		return nil, fmt.Errorf("it is no pod: %w", err)
	}
	sidecars, ports, scraped := p.sidecars(), p.freePorts(), false
	for _, s := range sidecars {
		env := f.environment(p.monitorsOf(s, sidecars, valueOf(f.Monitor)))
		if valueOf(f.Metrics) && !p.Spec.HostNetwork && !s.sets(metricsVariable) && len(ports) > 0 {
			env = append(env, variable{metricsVariable, fmt.Sprint(":", ports[0].Number)})
			patch = append(patch, appendTo(s.path+"/ports", s.Ports, ports[:1])...)
			ports, scraped = ports[1:], true
		}
		env = slices.DeleteFunc(env, func(v variable) bool { return s.sets(v.Name) })
		if err := wouldStart(s.preset, s.args, slices.Concat(s.Env, env)); err != nil {
			return nil, fmt.Errorf("container %s: %w", s.Name, err)
		}
		if s.Image != f.Image {
			patch = append(patch, add(s.path+"/image", f.Image))
		}
		patch = append(patch, appendTo(s.path+"/env", s.Env, env)...)
	}
	if scraped {
		patch = append(patch, p.labelForScraping()...)
	}
	return patch, nil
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

func (p *pod) labelForScraping() []operation {
	label := map[string]string{"kegress": "sidecar"}
	switch {
	case p.Metadata == nil:
		return []operation{add("/metadata", map[string]map[string]string{"labels": label})}
	case p.Metadata.Labels == nil:
		return []operation{add("/metadata/labels", label)}
	case p.Metadata.Labels["kegress"] == "":
		return []operation{add("/metadata/labels/kegress", "sidecar")}
	}
	return nil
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

// wouldStart reads a command line as the sidecar does, so that a later HyperShift's new flag keeps its own sidecar.
func wouldStart(preset config.Preset, args []string, env []variable) error {
	flags := config.New(preset).Flags()
	flags.SetOutput(io.Discard)
	err := flags.Parse(args)
	if unknown, ok := errors.AsType[*pflag.NotExistError](err); ok {
		return fmt.Errorf("kegress has no flag %.64q", unknown.GetSpecifiedName())
	} else if err != nil || flags.NArg() > 1 || flags.NArg() == 1 && flags.Arg(0) != "run" {
		return errors.New("kegress cannot read its arguments") // which may hold a password
	}
	sources := config.Sources{Preset: preset, Parsed: flags}
	for _, v := range env {
		sources.Environ = append(sources.Environ, v.Name+"="+v.Value)
	}
	if sources.File() != "" {
		return errors.New("it has a config file, which cannot be seen from here")
	}
	options, err := sources.Load()
	if err != nil {
		return err
	}
	settings, err := options.Proxy()
	if err != nil {
		return err
	}
	dialer, err := proxy.New(settings)
	if err != nil {
		return err
	}
	return dialer.Close()
}
