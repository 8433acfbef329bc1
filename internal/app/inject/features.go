package inject

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/distribution/reference"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/kegress/kegress/internal/app/config"
	"github.com/kegress/kegress/internal/core/secrets"
)

// Features is what a namespace's sidecars get. A nil one is not set.
type Features struct {
	Image            string            `yaml:"image" json:"image"`
	Metrics          *bool             `yaml:"metrics" json:"metrics,omitempty"`
	Monitor          *values           `yaml:"monitor" json:"monitor,omitempty"`
	MonitorCA        *string           `yaml:"monitor-ca" json:"monitor-ca,omitempty"`
	Gateway          *string           `yaml:"gateway" json:"gateway,omitempty"`
	GatewayName      *string           `yaml:"gateway-name" json:"gateway-name,omitempty"`
	DirectAllow      *[]string         `yaml:"direct-allow" json:"direct-allow,omitempty"`
	MemoryLimit      *string           `yaml:"memory-limit" json:"memory-limit,omitempty"`
	CloudControllers *[]string         `yaml:"cloud-controllers" json:"cloud-controllers,omitempty"`
	Flags            map[string]values `yaml:"flags" json:"flags,omitempty"`
	PodMonitor       *bool             `yaml:"pod-monitor" json:"pod-monitor,omitempty"`
	KubeAPIServer    *bool             `yaml:"kube-apiserver" json:"kube-apiserver,omitempty"`
	// Rollout says when the others go out, and so is in no pin and no digest.
	Rollout paceKeys `yaml:"rollout" json:"-"`
}

// values are one, or a list.
type values []string

func (v *values) UnmarshalYAML(node *yaml.Node) error {
	if node.Kind == yaml.ScalarNode {
		*v = values{node.Value}
		return nil
	}
	return node.Decode((*[]string)(v))
}

// over fills in what f leaves out.
func (f Features) over(base Features) Features {
	flags := map[string]values{}
	maps.Copy(flags, base.Flags)
	maps.Copy(flags, f.Flags)
	return Features{
		Image:            cmp.Or(f.Image, base.Image),
		Metrics:          cmp.Or(f.Metrics, base.Metrics),
		Monitor:          cmp.Or(f.Monitor, base.Monitor),
		MonitorCA:        cmp.Or(f.MonitorCA, base.MonitorCA),
		Gateway:          cmp.Or(f.Gateway, base.Gateway),
		GatewayName:      cmp.Or(f.GatewayName, base.GatewayName),
		DirectAllow:      cmp.Or(f.DirectAllow, base.DirectAllow),
		MemoryLimit:      cmp.Or(f.MemoryLimit, base.MemoryLimit),
		CloudControllers: cmp.Or(f.CloudControllers, base.CloudControllers),
		Flags:            flags,
		PodMonitor:       cmp.Or(f.PodMonitor, base.PodMonitor),
		KubeAPIServer:    cmp.Or(f.KubeAPIServer, base.KubeAPIServer),
		Rollout:          slices.Concat(base.Rollout, f.Rollout),
	}
}

// Text is what a rollout stores.
func (f Features) Text() string {
	text, _ := json.Marshal(f) // these are strings and booleans
	return string(text)
}

// Digest tells one set of features from another, and shows none of their values.
func (f Features) Digest() string { return fmt.Sprintf("%.6x", sha256.Sum256([]byte(f.Text()))) }

// Names lists those that are on, but for the image and the gateway. A flag's value may be a secret.
func (f Features) Names() (names []string) {
	for name, on := range map[string]bool{
		"metrics": valueOf(f.Metrics), "monitor": len(valueOf(f.Monitor)) > 0, "monitor-ca": valueOf(f.MonitorCA) != "",
		"direct-allow": len(valueOf(f.DirectAllow)) > 0, "memory-limit": valueOf(f.MemoryLimit) != "",
		"cloud-controllers": len(valueOf(f.CloudControllers)) > 0, "pod-monitor": valueOf(f.PodMonitor), "kube-apiserver": f.HasProxy(),
	} {
		if on {
			names = append(names, name)
		}
	}
	return slices.Concat(slices.Sorted(slices.Values(names)), slices.Sorted(maps.Keys(f.Flags)))
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

// podWide flags cannot be given to each of a pod's sidecars alike.
var podWide = []string{"config", "bind-address", "serving-port", "listen", "forward", "admin-address", "metrics-address"}

const (
	// maxCA leaves room among a pod's annotations, which may have 256 KiB.
	maxCA = 64 << 10
	// leastMemory is what a sidecar requests.
	leastMemory = 30 << 20
)

func (f Features) check() error {
	if _, err := reference.ParseNormalizedNamed(f.Image); err != nil {
		return fmt.Errorf("--image, or the key image, must name kegress's image, and %.200q does not: %w", f.Image, err)
	}
	if ca := valueOf(f.MonitorCA); len(ca) > maxCA {
		return fmt.Errorf("monitor-ca is longer than %d KiB", maxCA>>10)
	} else if _, err := secrets.LoadPool(secrets.PEM{Bytes: []byte(ca)}, "monitor-ca"); ca != "" && err != nil {
		return err
	} else if strings.Contains(ca, "PRIVATE KEY") {
		return errors.New("monitor-ca has a private key, which every pod would show")
	}
	if limit := valueOf(f.MemoryLimit); limit != "" {
		if size, err := resource.ParseQuantity(limit); err != nil || size.Value() < leastMemory {
			return errors.New("memory-limit must be 30Mi or more, such as 64Mi")
		}
	}
	for _, cloud := range valueOf(f.CloudControllers) {
		if cloudControllers[cloud] == "" {
			return fmt.Errorf("cloud-controllers: %.32q is not one of %s", cloud, strings.Join(slices.Sorted(maps.Keys(cloudControllers)), ", "))
		}
	}
	for name := range f.Flags {
		if slices.Contains(podWide, name) {
			return fmt.Errorf("flags: %s cannot be set, since two sidecars may share a pod", name)
		}
	}
	return nil
}

// literal keeps Kubernetes from reading a variable into a value.
var literal = strings.NewReplacer("$(", "$$(", "$$", "$$$$").Replace

// arguments follow HyperShift's own, and so win over them, or add to its lists.
func (f Features) arguments() (args []string) {
	for _, name := range slices.Sorted(maps.Keys(f.Flags)) {
		for _, value := range f.Flags[name] {
			args = append(args, literal("--"+name+"="+value))
		}
	}
	return args
}

// environment returns the sidecar's variables, with these monitors.
func (f Features) environment(monitors []string) (env []variable) {
	set := func(flag, value string) {
		if value != "" {
			env = append(env, variable{Name: config.EnvName(flag), Value: literal(value)})
		}
	}
	set("monitor", strings.Join(monitors, " "))
	set("direct-allow", strings.Join(valueOf(f.DirectAllow), ","))
	set("gateway", valueOf(f.Gateway))
	if strings.HasPrefix(valueOf(f.Gateway), "tls://") {
		set("gateway-name", valueOf(f.GatewayName))
	}
	return env
}
