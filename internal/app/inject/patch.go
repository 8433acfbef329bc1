package inject

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kegress/kegress/internal/app/config"
)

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

func appendTo[H, T any](path string, have []H, more []T) (patch []operation) {
	if len(have) == 0 && len(more) > 0 {
		return []operation{add(path, more)}
	}
	for _, item := range more {
		patch = append(patch, add(path+"/-", item))
	}
	return patch
}

// change is a patch in the making.
type change struct {
	*Pod
	Features
	settings            *Settings
	logins              logins
	patch               []operation
	labels, annotations map[string]string
	ports               []port // that are free for metrics
}

// Concerns reports whether a container with this command line can make its pod a matter for the webhook.
func Concerns(command, args []string) bool {
	_, ok := asSidecar(container{Command: command, Args: args}, "")
	return ok || len(command) > 0 && slices.Contains(slices.Collect(maps.Values(cloudControllers)), command[0])
}

// IsSidecar reports whether it is one of HyperShift's, the one that a cloud controller is given, or the proxy's.
func IsSidecar(name string, command, args []string) bool {
	_, ok := asSidecar(container{Command: command, Args: args}, "")
	return ok || name == ownContainer
}

// Refuses says why the webhook would not dare to change a pod like this one.
func (s *Settings) Refuses(p *Pod, f Features) error {
	_, err := s.patchPod(p, f, f.ownLogins(), false)
	return err
}

// patchPod returns no patch for a pod without sidecars, or one that has been patched.
// It fails, for the whole pod, if it does not know that kegress would start.
func (s *Settings) patchPod(p *Pod, f Features, l logins, stamp bool) ([]operation, error) {
	c := &change{Pod: p, Features: f, settings: s, logins: l, ports: p.freePorts()}
	c.labels = map[string]string{}
	c.annotations = map[string]string{}
	sidecars := p.sidecars()
	for _, s := range sidecars {
		if err := c.swap(s, p.monitorsOf(s, l.urls)); err != nil {
			return nil, fmt.Errorf("container %s: %w", s.Name, err)
		}
	}
	if err := c.addToCloudController(); err != nil {
		return nil, err
	}
	if c.annotations[caName] != "" {
		c.patch = append(c.patch, appendTo("/spec/volumes", p.Spec.Volumes, []json.RawMessage{json.RawMessage(caVolume)})...)
	}
	if stamp && len(c.patch)+len(sidecars) > 0 {
		c.annotations[Stamp] = f.stamp(p)
	}
	if p.Metadata == nil && len(c.labels)+len(c.annotations) > 0 {
		c.patch = append(c.patch, add("/metadata", struct{}{}))
	}
	have := valueOf(p.Metadata)
	return slices.Concat(c.patch, setIn("/metadata/labels", have.Labels, c.labels), setIn("/metadata/annotations", have.Annotations, c.annotations)), nil
}

func setIn(path string, have, more map[string]string) (patch []operation) {
	if have == nil && len(more) > 0 {
		return []operation{add(path, more)}
	}
	for _, key := range slices.Sorted(maps.Keys(more)) {
		if have[key] != more[key] {
			patch = append(patch, add(path+"/"+key, more[key]))
		}
	}
	return patch
}

// The monitors' CA travels in an annotation of the pod, so that no namespace needs a ConfigMap for it.
const (
	caName   = "kegress-monitor-ca"
	caVolume = `{"name": "` + caName + `", "downwardAPI": {"items": [{"path": "ca.crt", "fieldRef": {"fieldPath": "metadata.annotations['` + caName + `']"}}]}}`
	caMount  = `{"name": "` + caName + `", "mountPath": "/etc/` + caName + `", "readOnly": true}`
)

func (c *change) swap(s sidecar, monitors []string) error {
	env := c.environment(monitors)
	if address, ports := c.metricsFor(s.container); ports != nil {
		env, c.patch = append(env, address), append(c.patch, appendTo(s.path+"/ports", s.Ports, ports)...)
	}
	env = slices.DeleteFunc(env, func(v variable) bool { return s.sets(v.Name) })
	args := slices.DeleteFunc(c.arguments(), func(arg string) bool { return slices.Contains(s.args, arg) })
	if err := c.settings.starts.check(s.preset, slices.Concat(s.args, args), slices.Concat(s.Env, env)); err != nil {
		return err
	}
	if flag := c.newFlag(s); flag != "" && c.Image != c.settings.own {
		return fmt.Errorf("it has the flag %.64q, and only the webhook's own image is sure to know that", flag)
	}
	if ca := c.logins.ca; ca != "" && len(monitors) > 0 && !slices.Contains(s.Mounts, named{caName}) {
		c.annotations[caName] = ca
		env = append(env, variable{Name: config.EnvName("monitor-ca-path"), Value: "/etc/" + caName + "/ca.crt"})
		c.patch = append(c.patch, appendTo(s.path+"/volumeMounts", s.Mounts, []json.RawMessage{json.RawMessage(caMount)})...)
	}
	if limit := valueOf(c.MemoryLimit); limit != "" {
		if err := c.limitMemory(s, limit); err != nil {
			return err
		}
	}
	if s.Image != c.Image {
		c.patch = append(c.patch, add(s.path+"/image", c.Image))
	}
	c.patch = slices.Concat(c.patch, appendTo(s.path+"/args", s.Args, args), appendTo(s.path+"/env", s.Env, env))
	return nil
}

// firstFlags are HyperShift's that every release of kegress knows.
var firstFlags = []string{
	"konnectivity-hostname", "konnectivity-port", "serving-port", "ca-cert-path", "tls-cert-path", "tls-key-path",
	"connect-directly-to-cloud-apis", "prefer-ipv4", "resolve-from-guest-cluster-dns", "resolve-from-management-cluster-dns",
	"disable-resolver", "http-proxy", "https-proxy", "no-proxy",
}

// newFlag returns one that a later HyperShift has given s, or "". No rollout has tried a pinned image with that.
func (c *change) newFlag(s sidecar) string {
	ours := c.arguments()
	for _, arg := range s.args {
		flag, isFlag := strings.CutPrefix(arg, "--")
		name, _, _ := strings.Cut(flag, "=")
		if isFlag && !slices.Contains(firstFlags, name) && !slices.Contains(ours, arg) {
			return name
		}
	}
	return ""
}

// metricsFor takes a port for a sidecar, if it is to have one.
func (c *change) metricsFor(s container) (variable, []port) {
	if !valueOf(c.Metrics) || c.Spec.HostNetwork || s.sets(metricsVariable) || len(c.ports) == 0 {
		return variable{}, nil
	}
	taken := c.ports[:1]
	if c.ports = c.ports[1:]; valueOf(c.Metadata).Labels["kegress"] == "" {
		c.labels["kegress"] = "sidecar"
	}
	return variable{Name: metricsVariable, Value: fmt.Sprint(":", taken[0].Number)}, taken
}

// limitMemory keeps a limit that the sidecar has.
func (c *change) limitMemory(s sidecar, limit string) error {
	var limits, requests map[string]resource.Quantity
	_, _ = json.Unmarshal(s.Resources["limits"], &limits), json.Unmarshal(s.Resources["requests"], &requests) // either may be absent
	if _, has := limits["memory"]; has {
		return nil
	}
	if request := requests["memory"]; request.Cmp(resource.MustParse(limit)) > 0 {
		return errors.New("it requests more than memory-limit, so its pod would be refused")
	}
	switch own := map[string]string{"memory": limit}; {
	case s.Resources == nil:
		c.patch = append(c.patch, add(s.path+"/resources", map[string]map[string]string{"limits": own}))
	case limits == nil:
		c.patch = append(c.patch, add(s.path+"/resources/limits", own))
	default:
		c.patch = append(c.patch, add(s.path+"/resources/limits/memory", limit))
	}
	return nil
}
